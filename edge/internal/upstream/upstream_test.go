package upstream

import (
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

const testConnections = 16

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func proxyTo(t *testing.T, address string, cfg Config) *Proxy {
	t.Helper()
	var err error
	cfg.URL, err = ParseURL(address)
	check(t, err)
	p, err := New(cfg, testConnections, slog.New(slog.DiscardHandler))
	check(t, err)
	return p
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func ask(p *Proxy, header http.Header) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "https://site.example/a%2Fb?x=1;y", nil)
	if r.RemoteAddr = "[2001:db8::7]:1234"; header != nil {
		r.Header = header
	}
	p.ServeHTTP(w, r)
	return w
}

func TestParseURL(t *testing.T) {
	for text, valid := range map[string]bool{
		"http://127.0.0.1:8080": true, "https://[::1]/base": true, "unix:/run/a.sock": true, "unix:///run/a.sock": true,
		"": false, "127.0.0.1:8080": false, "localhost:80": false, "http://": false, "ftp://a": false,
		"unix:a.sock": false, "unix://a/b": false, "http://u:p@a": false, "http://a?b": false,
		"http://a:99999": false, "http://a:0": false, "http://a:65535": true,
	} {
		if _, err := ParseURL(text); (err == nil) != valid {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestOnlyWeNameTheClient(t *testing.T) {
	seen := make(chan *http.Request, 1)
	p := proxyTo(t, serve(t, func(_ http.ResponseWriter, r *http.Request) { seen <- r }), Config{})
	header := http.Header{"Connection": {"Upgrade, X-Forwarded-For, X-Real-Ip"}, "Upgrade": {"websocket, H2C"}, "Kept": {"yes"}}
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X_Forwarded_For", "X-Forwarded-Port", "X-Real-Ip", "True-Client-Ip", "Hv_Verdict"} {
		header.Set(name, "forged")
	}
	ask(p, header)
	want := http.Header{
		"Kept": {"yes"}, "X-Forwarded-For": {"2001:db8::7"}, "X-Real-Ip": {"2001:db8::7"},
		"X-Forwarded-Host": {"site.example"}, "X-Forwarded-Proto": {"https"},
	}
	if r := <-seen; !reflect.DeepEqual(r.Header, want) || r.Host != "site.example" || r.RequestURI != "/a%2Fb?x=1;y" {
		t.Errorf("%s %s %v", r.Host, r.RequestURI, r.Header)
	}
}

func TestVerdictsNeedTrust(t *testing.T) {
	address := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(verdictHeader, "ban")
		w.Header().Set("Alt-Svc", `h3=":8443"`)
	})
	for trust, want := range map[bool]string{true: "ban", false: ""} {
		if got := ask(proxyTo(t, address, Config{TrustVerdicts: trust}), nil).Header(); got.Get(verdictHeader) != want || got.Get("Alt-Svc") != "" {
			t.Errorf("trust %v: %v", trust, got)
		}
	}
}

func TestFailuresOfTheUpstream(t *testing.T) {
	secure := httptest.NewUnstartedServer(http.NotFoundHandler())
	secure.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	secure.StartTLS()
	defer secure.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600))
	silent := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	for name, c := range map[string]struct {
		proxy  *Proxy
		status int
	}{
		"down":      {proxyTo(t, "unix:"+filepath.Join(t.TempDir(), "none"), Config{}), http.StatusBadGateway},
		"silent":    {proxyTo(t, silent, Config{Timeout: 20 * time.Millisecond}), http.StatusGatewayTimeout},
		"untrusted": {proxyTo(t, secure.URL, Config{}), http.StatusBadGateway},
		"trusted":   {proxyTo(t, secure.URL, Config{CAFile: ca}), http.StatusNotFound},
	} {
		if got := ask(c.proxy, nil).Code; got != c.status {
			t.Errorf("%s: %d, want %d", name, got, c.status)
		}
	}
}

func TestAResponseOfKnownLengthStreamsToo(t *testing.T) {
	p := proxyTo(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "10")
		_, _ = io.WriteString(w, "first")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}), Config{})
	response, err := (&http.Client{Timeout: 10 * time.Second}).Get(serve(t, p.ServeHTTP))
	check(t, err)
	defer response.Body.Close()
	_, err = io.ReadFull(response.Body, make([]byte, 5))
	check(t, err)
}

func TestTargetsAndTypesPassUnchanged(t *testing.T) {
	site := serve(t, proxyTo(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Type"] = nil
		w.Header().Set("Pragma", "no-cache")
		_, _ = io.WriteString(w, "<html>"+r.RequestURI)
	})+"/base/", Config{}).ServeHTTP)
	for _, target := range []string{"/pub/%2e%2e%2Fadmin/^", "//a/../b?", "/é|?a=%;b"} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(site, "http://"))
		check(t, err)
		say(conn, "GET "+target+" HTTP/1.0\r\n\r\n")
		got, err := io.ReadAll(conn)
		check(t, errors.Join(err, conn.Close()))
		if text := string(got); !strings.HasSuffix(text, "<html>/base"+target) || strings.Contains(text, "Content-Type") || strings.Contains(text, "Cache-Control") {
			t.Errorf("%s: %q", target, text)
		}
	}
}

func TestTheUpstreamIsAskedForItsServerName(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.TLS.ServerName) }))
	defer server.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	for name, want := range map[string]string{"example.com": "example.com", "other.test": "Bad Gateway\n"} {
		if got := ask(proxyTo(t, server.URL, Config{CAFile: ca, ServerName: name}), nil).Body.String(); got != want {
			t.Errorf("%s: %q", name, got)
		}
	}
}
