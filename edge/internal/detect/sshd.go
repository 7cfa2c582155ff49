package detect

import (
	"strconv"
	"strings"
)

// sshd cuts a message at 500 bytes. A client whose name needs many escapes can make it end within that name,
// on an address of its choice. No message about a printable name is longer than this.
const longestPlainMessage = 300

// readSSH knows OpenSSH from 7.4 on. A client chooses its user name and its parting words,
// so a line counts only if its address stands where those cannot: at the end.
func readSSH(e entry) Finding {
	if e.program != "" && !strings.HasPrefix(e.program, "sshd") {
		return Finding{}
	}
	// These three give at most 100 bytes of the name, escaped only once.
	if len(e.message) > longestPlainMessage && !hasAnyPrefix(e.message, "Invalid user ", "Failed ", "Accepted ") {
		return Finding{}
	}
	message := strings.TrimPrefix(e.message, "error: ")
	message, beforeLogin := strings.CutSuffix(message, " [preauth]")
	found := func(kind Kind, last bool, text string) Finding {
		text, port, _ := cutLast(text, " port ")
		_, addr, _ := cutLast(text, " ")
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return Finding{Kind: Other}
		}
		return Finding{Kind: kind, Addr: parseAddr(addr), Connection: e.pid + ":" + port, Last: last}
	}
	switch {
	case hasAnyPrefix(message, "Failed password for ", "Failed keyboard-interactive", "maximum authentication attempts exceeded for "):
		return found(Failure, false, strings.TrimSuffix(message, " ssh2"))
	case strings.HasPrefix(message, "Invalid user "):
		return found(Failure, false, message)
	case hasAnyPrefix(message, "Accepted key ", "Accepted certificate "):
		return Finding{Kind: Other}
	case strings.HasPrefix(message, "Accepted "):
		// The user exists, and what follows describes the key.
		login, _, _ := strings.Cut(message, " ssh2")
		return found(Success, false, login)
	}
	for _, parting := range []string{"Connection closed by ", "Connection reset by ", "Disconnected from "} {
		who, ok := strings.CutPrefix(message, parting)
		if !ok {
			continue
		}
		// A refused key is no failure by itself, since the next may fit. Leaving without a login is one.
		if beforeLogin && hasAnyPrefix(who, "authenticating user ", "invalid user ") {
			return found(Failure, true, message)
		}
		return found(Other, true, message)
	}
	// "Disconnecting" can end with as much of a client's text as it likes.
	if hasAnyPrefix(message, "Failed ", "Connection from ", "Disconnecting", "Received disconnect from ", "Did not receive identification ", "Bad protocol version ",
		"banner exchange: ", "kex_exchange_identification: ", "Unable to negotiate with ", "Timeout before authentication ", "drop connection ") {
		return Finding{Kind: Other}
	}
	return Finding{}
}
