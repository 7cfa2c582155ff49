package rpc

import (
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

func TestTrustedAddressMustStayTrusted(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(PaceHeader, PaceFree)
		w.Header().Set("Connection", "close")
	}))
	defer server.Close()
	transport, trusted := NewHTTPS(nil), x509.NewCertPool()
	trusted.AddCert(server.Certificate())
	exchange := func(roots *x509.CertPool) (bool, error) {
		transport.trust.roots = roots
		_, lenient, err := transport.Exchange(t.Context(), netip.MustParseAddrPort(server.Listener.Addr().String()), nil, 1)
		return lenient, err
	}
	for _, roots := range []*x509.CertPool{x509.NewCertPool(), trusted} {
		lenient, err := exchange(roots)
		if nodetest.Must(t, err); !lenient {
			t.Error("the pace header was missed")
		}
	}
	if _, err := exchange(x509.NewCertPool()); err == nil || !strings.Contains(err.Error(), "had a trusted certificate") {
		t.Errorf("got %v", err)
	}
}
