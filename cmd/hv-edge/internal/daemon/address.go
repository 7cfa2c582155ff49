package daemon

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/discover"
	"github.com/hv-edge/hv-edge/kernel"
	"github.com/hv-edge/hv-edge/node"
)

const (
	firstAddressRetry = 2 * time.Second
	// A home connection's address changes without notice.
	addressRecheck = 15 * time.Minute
)

// publicAddress is where peers reach this host.
type publicAddress struct {
	// guess comes from the settings or the interfaces.
	guess netip.AddrPort
	// behindNAT means that an address service should be asked.
	behindNAT bool
	// ready is closed once there is an address to announce.
	ready   chan struct{}
	problem atomic.Pointer[string]
}

// guessAddress sets w.address, and contacts no one.
func (w *worker) guessAddress(host []kernel.HostAddress) {
	a, c := &w.address, w.config
	a.guess, a.ready = c.Node.Address, make(chan struct{})
	candidates := reachableAt(w.edge.Addrs(), host)
	if a.guess.IsValid() || len(candidates) == 0 {
		return
	}
	a.guess = slices.MaxFunc(candidates, func(a, b netip.AddrPort) int { return cmp.Compare(reachOf(a), reachOf(b)) })
	// At boot there may be no address yet, other than loopback.
	external := slices.ContainsFunc(w.edge.Addrs(), func(l netip.AddrPort) bool { return !l.Addr().IsLoopback() })
	// No public authority certifies a private address.
	certified := c.Upstream.URL != nil && slices.Contains(c.Edge.TLS.ACME.For, "public")
	a.behindNAT = (c.Node.Network == node.Main || certified) && len(c.Discover.AddressServices) > 0 && external && reachOf(a.guess) < publicIPv4
}

// followAddress tells the edge and the node the public address, and every change of it, until ctx ends.
func (w *worker) followAddress(ctx context.Context) {
	a := &w.address
	markReady := sync.OnceFunc(func() { close(a.ready) })
	var current netip.AddrPort
	adopt := func(addr netip.AddrPort) {
		if addr != current {
			w.log.Info("public address", "address", addr)
			w.edge.SetPublicAddress(addr.Addr())
			if current = addr; w.node != nil {
				w.node.SetAddress(addr)
			}
		}
		a.problem.Store(nil)
		markReady()
	}
	if !a.behindNAT {
		adopt(a.guess)
		return
	}
	for wait := firstAddressRetry; ; wait = min(2*wait, addressRecheck) {
		switch addr, err := w.config.Discover.Address(ctx); {
		case ctx.Err() != nil:
			return
		case err == nil && (addr.Is6() || w.takesIPv4()):
			adopt(netip.AddrPortFrom(addr, a.guess.Port()))
			wait = addressRecheck
		case current.IsValid():
			// An outage of the services says nothing about our address.
		case reachOf(a.guess) == publicIPv6:
			adopt(a.guess)
		default:
			err = cmp.Or(err, fmt.Errorf("it is %v, but no listener takes IPv4", addr))
			problem := fmt.Sprintf("public address: %v; node.address can name it", err)
			if a.problem.Swap(&problem) == nil {
				w.log.Error("problem", "error", problem)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

func (w *worker) takesIPv4() bool {
	return slices.ContainsFunc(w.edge.Addrs(), func(l netip.AddrPort) bool { return l.Addr().Is4() || l.Addr().IsUnspecified() })
}

// runNode waits for an address, since other servers keep a wrong one for a long time.
func (w *worker) runNode(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-w.address.ready:
		return w.node.Run(ctx)
	}
}

// reachableAt lists the addresses that the listeners answer on.
func reachableAt(listen []netip.AddrPort, host []kernel.HostAddress) (candidates []netip.AddrPort) {
	for _, l := range listen {
		if !l.Addr().IsUnspecified() {
			candidates = append(candidates, l)
			continue
		}
		candidates = append(candidates, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), l.Port()))
		for _, h := range host {
			if !h.Gateway && h.Addr.IsGlobalUnicast() && (h.Addr.Is4() || l.Addr().Is6()) {
				candidates = append(candidates, netip.AddrPortFrom(h.Addr, l.Port()))
			}
		}
	}
	return candidates
}

// reach ranks addresses by how many peers can dial them. Stock servers speak IPv4 only.
type reach int

const (
	thisHost reach = iota
	thisSite
	publicIPv6
	publicIPv4
)

func reachOf(endpoint netip.AddrPort) reach {
	switch addr := endpoint.Addr(); {
	case !addr.IsGlobalUnicast():
		return thisHost
	case !discover.Routable(addr):
		return thisSite
	case addr.Is6():
		return publicIPv6
	default:
		return publicIPv4
	}
}
