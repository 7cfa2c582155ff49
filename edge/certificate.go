package edge

import (
	"context"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/certs"
)

// ParseCertificateName reads a DNS name or an IP address, and spells it as a certificate does.
func ParseCertificateName(text string) (string, error) { return certs.ParseName(text) }

// SetPublicAddress says which address the certificate name "public" stands for.
// No certificate with that name is ordered before this is called.
func (e *Edge) SetPublicAddress(addr netip.Addr) { e.certificates.SetPublicAddress(addr) }

func (e *Edge) keepCertificate(ctx context.Context) {
	e.certificates.Logger, e.certificates.OnValidation = e.config.Logger, e.suspendSYNBudgets
	e.certificates.Run(ctx, func(err error) { e.problems.set("certificate", err) })
	// The kernel outlives the daemon.
	if e.certificates.Challenged() {
		e.suspendSYNBudgets(false)
	}
}

// suspendSYNBudgets leaves floods to SYN cookies during a validation, because a validator's SYN looks like any stranger's.
func (e *Edge) suspendSYNBudgets(suspend bool) {
	e.modes.mu.Lock()
	defer e.modes.mu.Unlock()
	e.modes.validating = suspend
	_ = e.mirrorMode() // The firewall shows a failure in its status, and retries.
}

func (e *Edge) certificate() control.Certificate {
	leaf, origin, nextOrder := e.certificates.Describe()
	c := control.Certificate{Origin: string(origin), Names: append([]string{}, leaf.DNSNames...), Expires: leaf.NotAfter}
	for _, ip := range leaf.IPAddresses {
		c.Names = append(c.Names, ip.String())
	}
	if !nextOrder.IsZero() {
		c.NextOrder = new(nextOrder.UTC().Truncate(time.Second))
	}
	return c
}
