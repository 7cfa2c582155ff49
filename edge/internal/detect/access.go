package detect

import (
	"cmp"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// request is a line of an access log.
type request struct {
	client, method, status string
	credentials            bool
}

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
		// A browser, or git, asks without credentials first, and a page may have many parts that are missing or forbidden.
		if r.status == "401" && r.credentials || r.method == "POST" && (r.status == "401" || r.status == "403") {
			f.Kind, f.At = Failure, plausible(at())
		}
		return f
	}
	return Finding{}
}

// splitCombined reads: [site:port] client - user [time] "request" status …
// The servers escape each quote in a user name or a request.
func splitCombined(line string) (r request, at func() time.Time) {
	head, rest, _ := strings.Cut(line, `] "`)
	head, stamp, _ := cutLast(head, " [")
	site, user, _ := strings.Cut(head, " - ")
	_, r.client, _ = cutLast(" "+site, " ")
	if strings.Count(site, " ") > 1 {
		return request{}, nil
	}
	r.method, _, _ = strings.Cut(rest, " ")
	for i := 0; i < len(rest); i++ {
		if rest[i] == '\\' {
			i++
		} else if rest[i] == '"' {
			r.status, _, _ = strings.Cut(strings.TrimPrefix(rest[i+1:], " "), " ")
			break
		}
	}
	r.credentials = user != "-"
	return r, func() time.Time {
		at, _ := time.Parse("02/Jan/2006:15:04:05 -0700", stamp) // The zero time is unknown.
		return at
	}
}

// splitJSON reads Caddy's lines and Traefik's.
func splitJSON(line string) (r request, at func() time.Time) {
	field := func(path string) string { return gjson.Get(line, path).String() }
	if r.status = field("DownstreamStatus"); r.status != "" {
		// ClientHost may be the whole of X-Forwarded-For, of which the last is the trusted proxy's own word.
		_, client, _ := cutLast(","+field("ClientHost"), ",")
		user := field("ClientUsername")
		r.client, r.method, r.credentials = strings.TrimSpace(client), field("RequestMethod"), user != "" && user != "-"
		return r, func() time.Time { return gjson.Get(line, "StartUTC").Time() }
	}
	r.client = cmp.Or(field("request.client_ip"), field("request.remote_ip"), field("request.remote_addr"))
	r.method, r.status, r.credentials = field("request.method"), field("status"), gjson.Get(line, "request.headers.Authorization").Exists()
	return r, func() time.Time { return fromSeconds(gjson.Get(line, "ts").Float()) }
}
