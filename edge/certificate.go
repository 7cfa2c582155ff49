package edge

import (
	"net/netip"

	"github.com/hv-edge/hv-edge/edge/internal/certs"
)

// ParseCertificateName reads a DNS name or an IP address, and spells it as a certificate does.
func ParseCertificateName(text string) (string, error) { return certs.ParseName(text) }

// SetPublicAddress says which address the certificate name "public" stands for.
// No certificate with that name is ordered before this is called.
func (e *Edge) SetPublicAddress(addr netip.Addr) { e.local.Certificates.SetPublicAddress(addr) }

// CertificateChain returns the chain being served, in DER, leaf first.
func (e *Edge) CertificateChain() [][]byte { return e.local.Certificates.Current().Certificate }
