package detect

import "strings"

// readPostfix counts logins only. Anyone can make an honest mail server ask us to relay, by pointing a domain here.
func readPostfix(e entry) Finding {
	// postscreen turns many clients away before smtpd hears of them.
	if strings.HasSuffix(e.program, "postscreen") && strings.HasPrefix(e.message, "CONNECT from [") {
		return Finding{Kind: Other}
	}
	if !strings.HasSuffix(e.program, "smtpd") {
		return Finding{}
	}
	// The client is name[address], where Postfix has checked the name.
	before, rest, _ := strings.Cut(e.message, "[")
	addr, rest, _ := strings.Cut(rest, "]")
	rest = strings.TrimLeft(rest, ":0123456789")
	// One process serves one connection at a time.
	f := Finding{Kind: Other, Addr: parseAddr(addr), Connection: "process " + e.pid}
	switch words := strings.Split(before, " "); {
	case !f.Addr.IsValid():
		return Finding{}
	case hasAnyPrefix(before, "connect from ", "disconnect from "):
		f.Last = true
		for command := range strings.FieldsSeq(rest) {
			if command == "auth=1" || strings.HasPrefix(command, "auth=1/") {
				f.Kind = Success
			}
		}
	case len(words) != 2:
	case words[0] == "warning:" && strings.HasPrefix(rest, " SASL "):
		_, reason, failed := strings.Cut(rest, " authentication failed")
		// These are the server's own faults. The second is "Temporary authentication failure" in base 64.
		if failed && !hasAnyPrefix(reason, ": Connection lost to authentication server", ": Temporary", ": VGVtcG9yYXJ5", ": generic failure") {
			f.Kind = Failure
		}
	case strings.HasPrefix(words[1], "client=") && strings.HasPrefix(rest, ", sasl_method="):
		f.Kind = Success
	}
	return f
}

// readDovecot reads the one line that a login process writes about each connection.
func readDovecot(e entry) Finding {
	process, message := e.program, e.message
	if process == "dovecot" || process == "" {
		process, message, _ = strings.Cut(message, ": ")
	}
	// The user name comes between these two, and may imitate either.
	outcome, _, _ := strings.Cut(strings.TrimPrefix(message, "Info: "), "user=<")
	_, addr, ok := cutLast(message, " rip=")
	if !ok || !strings.HasSuffix(process, "-login") {
		return Finding{}
	}
	addr, _, _ = strings.Cut(addr, ",")
	f := Finding{Kind: Other, Addr: parseAddr(addr)}
	switch {
	case outcome == "Login: " || outcome == "Logged in: ":
		f.Kind = Success
	case strings.Contains(outcome, "(auth failed, "):
		f.Kind = Failure
	}
	return f
}
