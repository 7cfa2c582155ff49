package kernel

import (
	"errors"
	"net/netip"
	"os"
	"reflect"
	"strings"

	"github.com/hv-edge/hv-edge/kernel/internal/nft"
)

type (
	// Slots limit the TCP connections to servers that own their ports. They need the nftables layer.
	Slots = nft.Slots
	// Service is one such server.
	Service = nft.Service
	// Network gives the limits of some of its clients.
	Network = nft.Network
	// Allowance is what a source or a subnet may do.
	Allowance = nft.Allowance
	// Refusal says which limit a connection was over.
	Refusal = nft.Refusal
	// Refusals receives them.
	Refusals = nft.Refusals
	// Tracked is a connection that holds a slot, or lately did.
	Tracked = nft.Tracked
)

// SourceRate refuses a source that makes too many attempts. Crowded refuses
// no one: it reports a SYN beyond a cap, whose address is unproven.
const (
	SourceRate = nft.SourceRate
	Crowded    = nft.Crowded
)

// ErrNoSlots means that the layers in use cannot hold slots.
var ErrNoSlots = errors.New("the nftables layer is not in use")

// ListenForRefusals needs CAP_NET_ADMIN, and works for one caller in each network namespace.
func ListenForRefusals() (*Refusals, error) { return nft.ListenForRefusals() }

// EachTracked walks the connections that hold a slot, or lately did. It needs CAP_NET_ADMIN.
func EachTracked(each func(Tracked)) error { return nft.EachTracked(each) }

// HandshakesProve is false on a host whose connection tracking takes any acknowledgement, even a blind forger's.
func HandshakesProve() bool {
	liberal, _ := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_tcp_be_liberal") // Without it, nothing is tracked.
	return strings.TrimSpace(string(liberal)) != "1"
}

// SetSlots replaces the slots if they differ, and says why they are not in force. A service whose limits
// change starts counting afresh. While a long list is being written, the change is left for the next call.
func (f *Firewall) SetSlots(slots Slots) error {
	return f.withNftables(func(l *layerState, b *nft.Backend) error {
		if l.rewrite == nil && !reflect.DeepEqual(slots, b.Slots) {
			b.Slots = slots
			l.note(b.Restore(f.rulesOf(l)))
		}
		return b.SlotsError()
	})
}

// Completed returns how many handshakes a service has completed, in this run and earlier ones.
func (f *Firewall) Completed(service string) (n uint64, err error) {
	err = f.withNftables(func(_ *layerState, b *nft.Backend) error { n, err = b.Completed(service); return err })
	return n, err
}

// CompletedBy returns how many handshakes a source has completed with a service, since it last stayed away for an hour.
func (f *Firewall) CompletedBy(service string, source netip.Prefix) (n uint64, err error) {
	err = f.withNftables(func(_ *layerState, b *nft.Backend) error { n, err = b.CompletedBy(service, source.Addr()); return err })
	return n, err
}

// Recount gives a source or a subnet all its slots back, after forged SYNs have taken some.
func (f *Firewall) Recount(service string, prefix netip.Prefix, subnet bool) error {
	return f.withNftables(func(_ *layerState, b *nft.Backend) error { return b.Recount(service, prefix, subnet) })
}

// Forgive gives a source all its attempts back.
func (f *Firewall) Forgive(service string, source netip.Prefix) error {
	return f.withNftables(func(_ *layerState, b *nft.Backend) error { return b.Forgive(service, source) })
}

// Welcome frees a source from a service's attempt rates and from its subnet's cap.
func (f *Firewall) Welcome(service string, source Entry) error {
	return f.withNftables(func(_ *layerState, b *nft.Backend) error { return b.Welcome(service, source) })
}

func (f *Firewall) withNftables(do func(*layerState, *nft.Backend) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, l := range f.active {
		if b, ok := l.backend.(*nft.Backend); ok {
			return do(l, b)
		}
	}
	return ErrNoSlots
}
