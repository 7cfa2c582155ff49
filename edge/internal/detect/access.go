package detect

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/tidwall/gjson"
)

// request is a line of an access log.
type request struct {
	client, method, target, status, agent string
	// named means that it gave a user name, and authorized any credentials, which may be a token that has run out.
	named, authorized bool
}

// loginWords are what the path of a login form is made of, as in /wp-login.php or /users/sign_in.
var loginWords = []string{"login", "logon", "signin", "sign", "auth", "authenticate", "session", "sessions", "token", "xmlrpc"}

// readAccess finds no success, since most servers log any user name that a client sends.
func readAccess(e entry) Finding {
	// Only a line from the journal or from syslog has anything in front.
	for _, line := range []string{e.line, e.message} {
		split := splitCombined
		if strings.HasPrefix(line, "{") {
			split = splitJSON
		}
		r, at := split(line)
		f := Finding{Kind: Other, Addr: parseAddr(r.client)}
		if len(r.status) != 3 || !f.Addr.IsValid() {
			continue
		}
		if r.failedLogin() {
			f.Kind, f.At, f.FromPage = Failure, plausible(at()), !r.named && strings.HasPrefix(r.agent, "Mozilla/")
		}
		return f
	}
	return Finding{}
}

// failedLogin spares a browser or git, which asks without credentials first, and an app that polls after its session has ended.
func (r *request) failedLogin() bool {
	if r.status == "401" && r.authorized {
		return true
	}
	if r.method != "POST" || r.status != "401" && r.status != "403" {
		return false
	}
	path, _, _ := strings.Cut(strings.ToLower(r.target), "?")
	if plain, err := url.PathUnescape(path); err == nil {
		path = strings.ToLower(plain)
	}
	words := strings.FieldsFunc(path, func(c rune) bool { return !unicode.IsLetter(c) })
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(loginWords, word) })
}

// splitCombined reads: [site:port] client - user [time] "request" status bytes "referrer" "agent"
// The servers escape each quote in a user name or a request.
func splitCombined(line string) (r request, at func() time.Time) {
	head, rest, _ := strings.Cut(line, `] "`)
	head, stamp, _ := cutLast(head, " [")
	site, user, _ := strings.Cut(head, " - ")
	_, r.client, _ = cutLast(" "+site, " ")
	if strings.Count(site, " ") > 1 {
		return request{}, nil
	}
	asked, rest := cutAtQuote(rest)
	r.method, asked, _ = strings.Cut(asked, " ")
	r.target, _, _ = strings.Cut(strings.TrimLeft(asked, " "), " ")
	r.status, _, _ = strings.Cut(strings.TrimPrefix(rest, " "), " ")
	// The agent ends at the fourth quote from here.
	for range 4 {
		r.agent, rest = cutAtQuote(rest)
	}
	r.named, r.authorized = user != "-", user != "-"
	return r, func() time.Time {
		at, _ := time.Parse("02/Jan/2006:15:04:05 -0700", stamp) // The zero time is unknown.
		return at
	}
}

// cutAtQuote cuts at the first quote that is not escaped. Without one, it returns nothing.
func cutAtQuote(text string) (before, after string) {
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' {
			i++
		} else if text[i] == '"' {
			return text[:i], text[i+1:]
		}
	}
	return "", ""
}

// splitJSON reads Caddy's lines and Traefik's.
func splitJSON(line string) (r request, at func() time.Time) {
	field := func(path string) string { return gjson.Get(line, path).String() }
	if r.status = field("DownstreamStatus"); r.status != "" {
		// ClientHost may be the whole of X-Forwarded-For, of which the last is the trusted proxy's own word.
		_, client, _ := cutLast(","+field("ClientHost"), ",")
		user := field("ClientUsername")
		r.client, r.method, r.target, r.agent = strings.TrimSpace(client), field("RequestMethod"), field("RequestPath"), field("request_User-Agent")
		r.named = user != "" && user != "-"
		r.authorized = r.named
		return r, func() time.Time { return gjson.Get(line, "StartUTC").Time() }
	}
	r.client = cmp.Or(field("request.client_ip"), field("request.remote_ip"), field("request.remote_addr"))
	r.method, r.target, r.status, r.agent = field("request.method"), field("request.uri"), field("status"), field("request.headers.User-Agent.0")
	r.authorized = gjson.Get(line, "request.headers.Authorization").Exists()
	return r, func() time.Time { return fromSeconds(gjson.Get(line, "ts").Float()) }
}
