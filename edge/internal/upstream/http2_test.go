package upstream

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlyGRPCGoesOverHTTP2UnlessTheAddressSaysSo(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/grpc")
		_, _ = io.WriteString(w, r.Proto+" "+r.Host+r.RequestURI+" ")
		_, _ = io.Copy(w, r.Body)
		w.(http.Flusher).Flush()
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "5")
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	defer server.Close()
	for _, c := range []struct{ scheme, kind, version string }{
		{"http", "text/plain", "HTTP/1.1"}, {"http", "application/grpc+proto", "HTTP/2.0"}, {"h2c", "text/plain", "HTTP/2.0"},
	} {
		address, err := ParseURL(c.scheme + "://" + server.Listener.Addr().String())
		check(t, err)
		p, err := New(Config{URL: address}, 10, slog.New(slog.DiscardHandler))
		check(t, err)
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "http://example.org//a%2fb?c", strings.NewReader("body"))
		r.Header.Set("Content-Type", c.kind)
		if p.ServeHTTP(w, r); w.Body.String() != c.version+" example.org//a%2fb?c body" || w.Header().Get(http.TrailerPrefix+"Grpc-Status") != "5" {
			t.Errorf("%+v: %q, %v", c, w.Body, w.Header())
		}
	}
}
