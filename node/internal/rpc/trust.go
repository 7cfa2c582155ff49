package rpc

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/rank"
)

const (
	handshakeTimeout = 8 * time.Second
	maxTrusted       = 4096
)

// trust makes TLS connections. Many servers are self-signed, so at first any
// certificate will do: whatever matters in a payload is signed by itself. An
// address that has shown a trusted one must keep doing so while that is valid.
type trust struct {
	dial  DialFunc
	roots *x509.CertPool // nil for the system's

	mu    sync.Mutex
	until map[string]time.Time
}

func (t *trust) config(to netip.AddrPort, protocols ...string) *tls.Config {
	return &tls.Config{
		NextProtos:         protocols,
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			return t.check(to.String(), to.Addr().String(), state.PeerCertificates)
		},
	}
}

func (t *trust) connect(ctx context.Context, to netip.AddrPort, protocols ...string) (*tls.Conn, *rank.Meter, error) {
	raw, err := t.dial(ctx, "tcp", to.String())
	if err != nil {
		return nil, nil, err
	}
	meter := rank.NewMeter(raw, to.String())
	conn := tls.Client(meter, t.config(to, protocols...))
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		raw.Close()
		return nil, nil, err
	}
	return conn, meter, nil
}

func (t *trust) check(address, host string, chain []*x509.Certificate) error {
	options := x509.VerifyOptions{DNSName: host, Roots: t.roots, Intermediates: x509.NewCertPool()}
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	_, err := chain[0].Verify(options)

	t.mu.Lock()
	defer t.mu.Unlock()
	until, known := t.until[address]
	if err != nil && time.Now().Before(until) {
		return fmt.Errorf("server had a trusted certificate, and now: %w", err)
	}
	if err == nil && (known || len(t.until) < maxTrusted) {
		t.until[address] = chain[0].NotAfter
	}
	return nil
}
