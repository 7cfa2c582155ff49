package edge

import (
	"context"
	"net/netip"

	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

// ParseCertificateName reads a DNS name or an IP address, and spells it as a certificate does.
func ParseCertificateName(text string) (string, error) { return certs.ParseName(text) }

// SetPublicAddress says which address the certificate name "public" stands for.
// No certificate with that name is ordered before this is called.
func (e *Edge) SetPublicAddress(addr netip.Addr) { e.certificates.SetPublicAddress(addr) }

// CertificateChain returns the chain being served, in DER, leaf first.
func (e *Edge) CertificateChain() [][]byte { return e.certificates.Current().Certificate }

func (e *Edge) keepCertificate(ctx context.Context) {
	e.certificates.Run(ctx, func(err error) { e.enforcer.Problems.Set("certificate", err) })
	// The kernel outlives the daemon.
	if e.certificates.Challenged() {
		e.enforcer.SuspendSYNBudgets(false)
	}
}

// namedAddrs lists what a self-signed certificate should name.
func namedAddrs(listeners []netip.AddrPort) []netip.Addr {
	named := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	for _, listen := range listeners {
		if addr := cidr.Canonical(listen.Addr()); !addr.IsUnspecified() {
			named = append(named, addr)
		}
	}
	return named
}
