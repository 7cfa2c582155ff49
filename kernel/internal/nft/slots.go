package nft

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

// Slots limit the TCP connections to servers that own their ports.
type Slots struct {
	Services []Service
	// Observe reports refusals, and lets everyone in.
	Observe bool
}

// Service is one such server.
type Service struct {
	// Name has up to 32 letters, digits, dots, dashes and underscores.
	Name  string
	Ports []uint16
	// Networks are tried in order. An address in none of them has no limits.
	Networks []Network
}

// Network gives the limits of the clients within Prefix.
type Network struct {
	Prefix         netip.Prefix
	Source, Subnet Allowance
	// Window is the time in which Attempts are allowed.
	Window time.Duration
}

// Allowance is for all the addresses that share their first Bits.
type Allowance struct{ Bits, Connections, Attempts int }

// SlotsError says why the slots are not in force.
func (b *Backend) SlotsError() error { return b.slotsErr }

// withSlots calls replace with the slots, and without them if the kernel cannot take those: bans come first.
// It returns the sets that are in use.
func (b *Backend) withSlots(replace func(*slotRules) error) ([]*nftables.Set, error) {
	b.slotsErr = nil
	// The first try loads the kernel's modules, which on a slow host can outlast the wait for replies.
	for try := 0; try < 2 && len(b.Slots.Services) > 0; try++ {
		r := newSlotRules(b.Slots)
		err := b.createSlotSets(r)
		if err == nil {
			err = replace(r)
		}
		if err == nil {
			b.slotsErr = nil
			return r.sets, nil
		}
		// Each rule has its own line.
		cause, _, _ := strings.Cut(err.Error(), "\n")
		b.slotsErr = fmt.Errorf("the kernel refused the rules, which need the modules nft_ct, nft_connlimit, nft_limit, nft_log, nft_fib_inet and nft_reject_inet: %s", cause)
	}
	return nil, replace(&slotRules{})
}

// createSlotSets leaves a set that exists as it is, with all that it has counted.
func (b *Backend) createSlotSets(r *slotRules) error {
	for _, counter := range r.counters {
		b.conn.AddObj(counter)
	}
	for _, set := range r.sets {
		if err := b.conn.AddSet(set, r.elements[set]); err != nil {
			return err
		}
	}
	return b.conn.commit()
}

// Completed returns how many handshakes a service has completed since its rules were first written.
func (b *Backend) Completed(service string) (uint64, error) {
	object, err := b.conn.GetObject(completedCounter(service))
	if counter, ok := object.(*nftables.CounterObj); ok && err == nil {
		return counter.Packets, nil
	}
	return 0, errors.Join(fmt.Errorf("cannot count the connections to %s", service), err)
}

// CompletedBy returns how many handshakes a source has completed with a service, since it last stayed away for an hour.
func (b *Backend) CompletedBy(service string, source netip.Addr) (uint64, error) {
	element, err := b.lookUp(lastingSet(service, seen, source), source)
	if element == nil {
		return 0, err
	}
	const packets = unix.NFTA_COUNTER_PACKETS
	if count := nfnetlink.Find(element, unix.NFTA_SET_ELEM_EXPR, unix.NFTA_EXPR_DATA, packets); len(count) == 8 {
		return nfnetlink.Order.Uint64(count), nil
	}
	return 1, nil
}

// lookUp returns an element's attributes, or nil if the set lacks it.
func (b *Backend) lookUp(set *nftables.Set, addr netip.Addr) ([]byte, error) {
	replies, err := b.conn.socket.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETSETELEM, Flags: netlink.Request},
		Data:   appendElements(nil, set, []element{{addr: addr}}, deleting),
	})
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	if err != nil || len(replies) == 0 {
		return nil, err
	}
	return nfnetlink.Find(nfnetlink.Body(replies[0]), unix.NFTA_SET_ELEM_LIST_ELEMENTS, unix.NFTA_LIST_ELEM), nil
}

// Recount makes a service forget the open connections of a source or a subnet.
func (b *Backend) Recount(service string, prefix netip.Prefix, subnet bool) error {
	if subnet {
		return b.forget(service, subnetLevel, prefix, opened, completed)
	}
	return b.forget(service, sourceLevel, prefix, opened, completed)
}

// Forgive gives a source all its attempts back.
func (b *Backend) Forgive(service string, source netip.Prefix) error {
	return b.forget(service, sourceLevel, source, attempts)
}

func (b *Backend) forget(service string, l level, prefix netip.Prefix, uses ...setUse) error {
	at := slices.IndexFunc(b.Slots.Services, func(s Service) bool { return s.Name == service })
	if at < 0 {
		return nil
	}
	for _, use := range uses {
		set := countingSet(service, l, use, prefix.Addr(), limitsSuffix(b.Slots.Services[at]))
		// A transaction that fails takes the kernel many milliseconds.
		found, err := b.lookUp(set, prefix.Addr())
		if found != nil {
			err = b.conn.transact(set, []element{{addr: prefix.Addr()}}, deleting)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("write to set %s: %w", set.Name, err)
		}
	}
	return nil
}

// Welcome frees a source from a service's attempt rates and from its subnet's cap.
func (b *Backend) Welcome(service string, source layer.Entry) error {
	set := lastingSet(service, welcome, source.Prefix.Addr())
	return (&list{conn: b.conn}).rewrite(set, batch([]layer.Entry{source})[shapeOf(source.Prefix)], adding, deleting, adding)
}
