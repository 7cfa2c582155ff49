package detect

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/hv-edge/hv-edge/edge/internal/match"
)

// Request is a line of an access log that a rule may match.
type Request struct {
	match.Request
	Status int
	// FetchSite and FetchDest are those Sec-Fetch headers, if the log has them.
	FetchSite, FetchDest string
	// Browser is false only if the log shows an agent that is none.
	Browser bool
	// Exempt means that an exempt rule matches, countries and networks aside.
	Exempt bool
}

// unloggedAgent stands in where a log has no agents, so that a rule for requests without one does not match them all.
const unloggedAgent = "\x00"

// request is any line of an access log.
type request struct {
	Request
	client, status string
	// named means that it gave a user name, where Credentials may be a token that has run out.
	named bool
}

// loginWords are what the path of a login form is made of, as in /wp-login.php or /users/sign_in.
var loginWords = []string{"login", "logon", "signin", "sign", "auth", "authenticate", "session", "sessions", "token", "xmlrpc"}

// readAccess finds no success, since most servers log any user name that a client sends.
func (d *Detector) readAccess(e entry) Finding {
	// Only a line from the journal or from syslog has anything in front.
	for _, line := range []string{e.line, e.message} {
		split := splitCombined
		if strings.HasPrefix(line, "{") {
			split = splitJSON
		}
		r, at := split(line)
		f := Finding{Kind: Other, Addr: parseAddr(r.client)}
		var err error
		if r.Status, err = strconv.Atoi(r.status); err != nil || !f.Addr.IsValid() {
			continue
		}
		r.Browser = r.UserAgent == unloggedAgent || strings.HasPrefix(r.UserAgent, "Mozilla/")
		if r.failedLogin() {
			f.Kind, f.FromPage = Failure, r.Browser && !r.named
		}
		if f.Request = d.forRules(r.Request); f.IsEvidence() {
			f.At = plausible(at())
		}
		return f
	}
	return Finding{}
}

// forRules returns nil if no rule can match.
func (d *Detector) forRules(r Request) *Request {
	if r.Method == "" || r.Target == "" {
		return nil
	}
	r.Host = strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	matched := false
	for _, i := range d.rules.Find(&r.Request) {
		if rule := &d.rules.Rules[i]; len(rule.Statuses) == 0 || slices.Contains(rule.Statuses, r.Status) {
			matched, r.Exempt = true, r.Exempt || rule.Action == match.Exempt && !rule.Observe
		}
	}
	if !matched {
		return nil
	}
	return new(r)
}

// failedLogin spares a browser or git, which asks without credentials first, and an app that polls after its session has ended.
func (r *request) failedLogin() bool {
	if r.status == "401" && r.Credentials {
		return true
	}
	if r.Method != "POST" || r.status != "401" && r.status != "403" { //nolint:usestdlibvars // This package stays free of net/http.
		return false
	}
	path, _, _ := strings.Cut(strings.ToLower(r.Target), "?")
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
	if strings.Count(site, " ") > 1 {
		return request{}, nil
	}
	if r.Host, r.client, _ = strings.Cut(site, " "); r.client == "" {
		r.Host, r.client = "", site
	}
	asked, rest, _ := cutAtQuote(rest)
	r.Method, asked, _ = strings.Cut(asked, " ")
	r.Target, _, _ = strings.Cut(strings.TrimLeft(asked, " "), " ")
	r.status, _, _ = strings.Cut(strings.TrimPrefix(rest, " "), " ")
	quoted := func() (text string, found bool) {
		_, rest, _ = cutAtQuote(rest)
		text, rest, found = cutAtQuote(rest)
		return text, found
	}
	quoted()
	if agent, found := quoted(); !found {
		r.UserAgent = unloggedAgent
	} else if agent != "-" {
		r.UserAgent = agent
	}
	// Our own log goes on with the host and a decision.
	if host, _ := quoted(); hasAnyPrefix(rest, " served ", " exempt ", " observed ", " banned ", " refused ", " redirected ", " validated ") {
		r.Host = host
	}
	r.named, r.Credentials = user != "-", user != "-"
	return r, func() time.Time {
		at, _ := time.Parse("02/Jan/2006:15:04:05 -0700", stamp) // The zero time is unknown.
		return at
	}
}

// cutAtQuote cuts at the first quote that is not escaped, and undoes the escapes before it. Without one, it returns nothing.
func cutAtQuote(text string) (before, after string, found bool) {
	for i, escaped := 0, false; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i, escaped = i+1, true
		case '"':
			if before = text[:i]; escaped {
				plain, _ := strconv.Unquote(`"` + before + `"`) // With an unknown escape, it stays as it is.
				before = cmp.Or(plain, before)
			}
			return before, text[i+1:], true
		}
	}
	return "", "", false
}

// splitJSON reads the lines of Traefik, of Caddy, and our own.
func splitJSON(line string) (r request, at func() time.Time) {
	fields := map[string]gjson.Result{}
	collect := func(key, value gjson.Result) bool { fields[key.Str] = value; return true }
	gjson.Parse(line).ForEach(collect)
	field := func(name string) string { return fields[name].String() }
	if r.status = field("DownstreamStatus"); r.status != "" {
		// ClientHost may be the whole of X-Forwarded-For, of which the last is the trusted proxy's own word.
		_, client, _ := cutLast(","+field("ClientHost"), ",")
		user := field("ClientUsername")
		r.client, r.Host, r.Method, r.Target = strings.TrimSpace(client), field("RequestHost"), field("RequestMethod"), field("RequestPath")
		// Traefik logs only the headers that it is told to.
		r.UserAgent, r.FetchSite, r.FetchDest = cmp.Or(field("request_User-Agent"), unloggedAgent), field("request_Sec-Fetch-Site"), field("request_Sec-Fetch-Dest")
		r.named = user != "" && user != "-"
		r.Credentials = r.named
		return r, fields["StartUTC"].Time
	}
	if r.status = field("status"); fields["decision"].Exists() {
		r.client, r.Host, r.Method, r.Target, r.UserAgent = field("client"), field("host"), field("method"), field("target"), field("user_agent")
		return r, fields["time"].Time
	}
	seconds := fields["ts"].Float()
	fields["request"].ForEach(collect)
	r.client = cmp.Or(field("client_ip"), field("remote_ip"), field("remote_addr"))
	r.Host, r.Method, r.Target, r.UserAgent = field("host"), field("method"), field("uri"), unloggedAgent
	if headers := fields["headers"]; headers.Exists() {
		r.UserAgent, r.FetchSite, r.FetchDest = headers.Get("User-Agent.0").Str, headers.Get("Sec-Fetch-Site.0").Str, headers.Get("Sec-Fetch-Dest.0").Str
		r.Credentials = headers.Get("Authorization").Exists()
	}
	return r, func() time.Time { return fromSeconds(seconds) }
}
