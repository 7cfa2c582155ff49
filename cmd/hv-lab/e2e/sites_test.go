package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quic-go/quic-go/http3"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

const plainToo = "listen_http = ':80'\n"

// namedUpstream answers with its name, the scheme and the target, in HTTP/1.1 or 2. It has no page but / and /login.
func (r *rig) namedUpstream(name string, listener net.Listener) {
	server := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, q *http.Request) {
		if strings.HasSuffix(q.URL.Path, "/login") {
			w.WriteHeader(http.StatusUnauthorized)
		} else if q.URL.Path != "/" {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, name, " ", q.Header.Get("X-Forwarded-Proto"), " ", q.RequestURI, " ", q.ProtoMajor)
	})}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	r.Cleanup(func() { server.Close() })
}

// site returns the settings of one with an upstream and a certificate of its own.
func (r *rig) site(scheme string, names ...string) string {
	listener, path := listenIn(r.T, r.lab.Host, "127.0.0.1:0"), filepath.Join(r.Dir, names[0]+".pem")
	r.namedUpstream(names[0], listener)
	writeCertificate(r.T, path, names...)
	return fmt.Sprintf("[[site]]\nnames = ['%s']\nupstream = '%s://%v'\ncert_file = %q\nkey_file = %[4]q\n", strings.Join(names, "', '"), scheme, listener.Addr(), path)
}

// browserAt reaches the appliance under any name. Its handshakes ask for serverName.
func (r *rig) browserAt(v *lab.Visitor, major int, serverName, base string) *browser {
	b := r.browser(v, major)
	b.base, b.client.CheckRedirect = base, func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	switch transport := b.client.Transport.(type) {
	case *http3.Transport:
		transport.TLSClientConfig.ServerName = serverName
	case *http.Transport:
		transport.TLSClientConfig.ServerName = serverName
		transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			return v.Dial(ctx, network, v.Target.Addr().String()+address[strings.LastIndex(address, ":"):])
		}
	}
	return b
}

func (r *rig) chainOf(name string) []*x509.Certificate {
	r.Helper()
	conn, err := r.visitor(lab.Gateway4.String()).Connect(r.Context())
	check(r.T, err)
	defer conn.Close()
	session := tls.Client(conn, &tls.Config{InsecureSkipVerify: true, ServerName: name})
	check(r.T, session.HandshakeContext(r.Context()))
	return session.ConnectionState().PeerCertificates
}

func TestSitesShareAPortWithTheNode(t *testing.T) {
	r := install(t, newLab(t), public)
	first, second := r.site("http", "a.example", "www.a.example"), r.site("h2c", "b.example", "*.b.example")
	r.startWith(first + second)
	v := r.visitor("198.51.100.10")
	r.served(v)
	for major := 1; major <= 3; major++ {
		for _, c := range []struct {
			serverName, host string
			status           int
			text             string
		}{
			{"a.example", "A.example.:443", 200, "a.example https /?%zz 1"},
			{"a.example", "www.a.example", 200, "a.example https /?%zz 1"},
			{"x.b.example", "y.b.example", 200, "b.example https /?%zz 2"},
			{"x.y.b.example", "x.y.b.example", 200, "Hashiverse!"},
			{"a.example", "b.example", 421, ""},
			{"a.example", "other.example", 421, ""},
			{"other.example", "a.example", 421, ""},
		} {
			if p := r.browserAt(v, major, c.serverName, "https://"+c.host).gets(c.status, "/?%zz"); p.text != c.text || p.major != major {
				t.Errorf("HTTP/%d, %+v: %+v", major, c, p)
			}
		}
	}
	if s := r.report(); !s.Healthy || s.Sites[0].Responses["2xx"] != 6 || s.Sites[1].Certificate.Names[1] != "*.b.example" {
		t.Errorf("%v, %+v", s.Problems, s.Sites)
	}
	r.prints(`b.example \*.b.example +h2c://\S+ +3 +0 +0 +files, until \S+ +up`)(r.do("status"))

	old := r.chainOf("a.example")[0]
	writeCertificate(t, filepath.Join(r.Dir, "a.example.pem"), "a.example")
	r.eventually("the renewed certificate is served", func() bool { return !r.chainOf("a.example")[0].Equal(old) })

	open := r.browserAt(v, 2, "a.example", "https://a.example")
	open.gets(200, "/")
	check(t, r.Configure(public+first+"[[site]]\nnames = 'c.example'\nupstream = 'http://127.0.0.1:1'\ncert_file = 'none'\nkey_file = 'none'"))
	r.refuses("reload", "the old settings stay")
	socket, err := net.Listen("unix", filepath.Join(r.Dir, "app.sock"))
	check(t, err)
	r.namedUpstream("d.example", socket)
	check(t, r.Configure(fmt.Sprintf("%s%s[[site]]\nnames = 'c.example'\nupstream = 'http://127.0.0.1:1'\n[[site]]\nnames = 'd.example'\nupstream = 'unix:%v'", public, first, socket.Addr())))
	r.do("reload")
	open.gets(200, "/")
	r.prints("^Hashiverse")(r.browserAt(v, 1, "b.example", "https://b.example").gets(200, "/").text)
	r.eventually("the new site is served", func() bool {
		p, _ := r.browserAt(v, 1, "d.example", "https://d.example").fetch("/")
		return strings.HasPrefix(p.text, "d.example")
	})
	r.awaitProblem("site c.example: upstream: it cannot be reached")

	check(t, os.Remove(filepath.Join(r.Dir, "a.example.pem")))
	check(t, r.Stop())
	r.startWith(first + r.site("http", lab.Host4.String()))
	r.awaitProblem("a.example.pem")
	for major := 1; major <= 3; major++ {
		r.prints("^192.0.2.1 https")(r.browser(v, major).gets(200, "/").text)
	}
}

func TestEachNameGetsItsOwnCertificate(t *testing.T) {
	r, ca := withAuthority(t, sixDays)
	// Only port 80 can be validated, and the authority refuses one name.
	settings := "listen = ':8443'\n" + plainToo + strings.Replace(ca.settings(), `""`, "", 1) +
		"[[site]]\nnames = ['a.lab.example', 'x.lab.example']\nupstream = 'http://127.0.0.1:1'\n[[site]]\nnames = 'b.lab.example'\nupstream = 'http://127.0.0.1:1'"
	ca.intercept(ordering, func(w http.ResponseWriter, request *http.Request) bool {
		if !orders(request, "x.lab.example") {
			return false
		}
		http.Error(w, "no", http.StatusForbidden)
		return true
	})
	check(t, r.Configure(settings))
	check(t, r.Start())
	r.eventually("two were issued", func() bool { return strings.Count(r.Log(), "certificate obtained") == 2 })
	r.awaitProblem("x.lab.example: certificate: the order")

	check(t, r.Stop())
	placed := ca.orders.Load()
	check(t, r.Configure(strings.Replace(settings, ":8443", ":443", 1)))
	check(t, r.Start())
	ca.vouchesFor(t, r.chainOf("a.lab.example"), "a.lab.example")
	ca.vouchesFor(t, r.chainOf("b.lab.example"), "b.lab.example")
	if s := r.report(); s.Sites[0].Certificate.Origin != "self-signed" || s.Sites[1].Certificate.Origin != "acme" || ca.orders.Load() > placed+1 {
		t.Errorf("after %d more orders: %+v", ca.orders.Load()-placed, s.Sites)
	}
}

// orders reports whether a request to the authority names name, and leaves its body to be read again.
func orders(request *http.Request, name string) bool {
	body, _ := io.ReadAll(request.Body)
	request.Body = io.NopCloser(bytes.NewReader(body))
	var signed struct{ Payload string }
	_ = json.Unmarshal(body, &signed)
	payload, _ := base64.RawURLEncoding.DecodeString(signed.Payload)
	return strings.Contains(string(payload), name)
}

func TestPort80(t *testing.T) {
	r := install(t, newLab(t), public)
	r.startWith(plainToo + "forwarded_for = true\n[lists]\ntrusted_proxies = '198.51.100.2'\n" + r.site("http", "a.example"))
	v, proxy := r.visitor("198.51.100.10"), r.browserAt(r.visitor("198.51.100.2"), 1, "", "http://a.example")
	direct := r.browserAt(v, 1, "", "http://a.example")
	for _, target := range []string{"/", "//b.example/%6c?x=%zz", "/.well-known/acme-challenge/unknown", "/.env"} {
		if to := direct.gets(301, target, "X-Forwarded-Proto", "https").header.Get("Location"); to != "https://a.example"+target {
			t.Errorf("%s leads to %s", target, to)
		}
	}
	proxy.gets(301, "/", "X-Forwarded-For", "203.0.113.5", "X-Forwarded-Proto", "http")
	r.prints("^a.example https / ")(proxy.gets(200, "/", "X-Forwarded-For", "203.0.113.5", "X-Forwarded-Proto", "https").text)
	if _, err := r.browserAt(v, 1, "a.example", "https://a.example:80").fetch("/"); err == nil {
		t.Error("port 80 speaks TLS")
	}
	s := familyRig{rig: r}
	if s.unscored(v); s.why(v).Standing.Known {
		t.Error("redirects made their source known")
	}
	if r.do("ban 198.51.100.10"); !v.Dropped(t.Context(), 80) {
		t.Error("a ban leaves port 80 open")
	}
}

const someRules = `
[[rule]]
name = "logins"
paths = ["/login"]
statuses = [401]
limit = 5
for = "3h"

[[rule]]
name = "ranges"
paths = ["/team/login"]
statuses = [401]
limit = 6
per = "subnet"

[[rule]]
name = "bots"
user_agents = ["BadBot"]
action = "refuse"
`

func TestRulesBanAndExplain(t *testing.T) {
	r := install(t, newLab(t), public)
	r.startWith("access_log = 'access.log'\n" + r.site("http", "a.example") + someRules)
	s := familyRig{rig: r}
	at := func(v *lab.Visitor) *browser { return r.browserAt(v, 2, "a.example", "https://a.example") }
	banOf := func(v *lab.Visitor) control.Ban {
		s.until(v.Addr.String()+" is banned", func() bool { return s.why(v).Banned })
		return s.why(v).Bans[0]
	}

	guesser, scanner, framed, regular := s.at(1, 1), s.at(2, 1), s.at(3, 1), s.at(4, 77)
	for _, target := range []string{"/login", "//login", "/%6cogin", "/a/../login?password=secret"} {
		at(guesser).gets(401, target)
		at(framed).gets(401, target, "Sec-Fetch-Site", "cross-site")
		at(regular).gets(200, "/")
	}
	// Each ban may overtake its answer.
	_, _ = at(guesser).fetch("/login")
	_, _ = at(framed).fetch("/login")
	for _, probe := range []string{"/.env", "/.git/config", "/wp-login.php", "/phpinfo.php"} {
		_, _ = at(scanner).fetch(probe)
	}
	if ban := banOf(guesser); ban.Soft || ban.Expires.Sub(ban.Since).Round(time.Minute) != 3*time.Hour || !banOf(framed).Soft {
		t.Errorf("%+v, %+v", ban, banOf(framed))
	}
	r.prints(`(?s)rule logins: 5 matches in 10m.*GET /login`)(r.do("why " + guesser.Addr.String()))
	r.prints(`^rule probes: 4 different paths`)(banOf(scanner).Reason)
	r.prints(`banned.*rule logins`)(r.do("history " + guesser.Addr.String()))

	for source := 1; source <= 6; source++ {
		_, _ = at(s.at(4, source)).fetch("/team/login")
	}
	banOf(s.at(4, 200))
	r.dropped(s.at(4, 76))
	at(regular).gets(200, "/")
	at(regular).gets(403, "/", "User-Agent", `badbot/1 "x"`)
	if rules := r.report().Rules; !slices.Contains(rules, control.Rule{Name: "logins", Action: "ban", Matches: 10, Actions: 2}) {
		t.Errorf("%+v", rules)
	}

	path := filepath.Join(r.Dir, "access.log")
	logged := func(line string) {
		r.eventually("the access log has "+line, func() bool { text, _ := os.ReadFile(path); return strings.Contains(string(text), line) })
	}
	logged(`"GET / HTTP/2.0" 403 0 "-" "badbot/1 \x22x\x22" "a.example" refused "rule bots"`)
	check(t, os.Rename(path, path+".1"))
	r.eventually("the log follows its rotation", func() bool { at(regular).gets(200, "/"); _, err := os.Stat(path); return err == nil })
	logged(regular.Addr.String())
}
