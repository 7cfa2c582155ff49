package certs

import (
	"crypto/tls"
	"net/netip"
	"path/filepath"
	"testing"
	"time"
)

func TestACertificateIsKeptWhileItFits(t *testing.T) {
	path, now := filepath.Join(t.TempDir(), "cert.pem"), time.Now()
	serial := func(now time.Time, addr string) string {
		text, err := SelfSigned(path, now, []netip.Addr{netip.MustParseAddr(addr)})
		must(t, err)
		cert, err := tls.X509KeyPair(text, text)
		if err == nil {
			err = cert.Leaf.VerifyHostname(addr)
		}
		if err != nil {
			t.Fatal(err)
		}
		return cert.Leaf.SerialNumber.String()
	}
	first, again, moved := serial(now, "192.0.2.1"), serial(now, "192.0.2.1"), serial(now, "2001:db8::1")
	if expired := serial(now.Add(lifetime), "2001:db8::1"); first != again || moved == first || expired == moved {
		t.Errorf("serials: %s, %s, %s, %s", first, again, moved, expired)
	}
}
