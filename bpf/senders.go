package bpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/cilium/ebpf"
)

type knownSource struct {
	key    filterSource
	expiry tick
}

// AddKnown makes a /32 or /64 a known source until it expires, or refreshes it.
// An expiry in the past removes it. When there is no room, the one that was
// refreshed longest ago is evicted.
func (b *Budgets) AddKnown(p netip.Prefix, expires time.Time) error {
	key, err := sourceKeyOf(p)
	if err != nil {
		return err
	}
	source := &knownSource{key, readClock().tickOf(expires)}
	return b.locked(func() error {
		if source.expiry == expired {
			return b.forgetKnown(key)
		}
		if element := b.known[key]; element != nil {
			b.byAge.MoveToBack(element)
			if element.Value.(*knownSource).expiry == source.expiry {
				return nil
			}
			element.Value = source
			return b.writeKnown(source)
		}
		if len(b.known) >= int(b.knownMap.MaxEntries()) {
			if err := b.forgetKnown(b.byAge.Front().Value.(*knownSource).key); err != nil {
				return err
			}
		}
		b.known[key] = b.byAge.PushBack(source)
		return b.writeKnown(source)
	})
}

// writeKnown keeps the meter, or each refresh would bring a new budget.
func (b *Budgets) writeKnown(source *knownSource) error {
	var value filterKnownValue
	err := ignoreMissing(b.knownMap.Lookup(&source.key, &value))
	if err == nil {
		value.Expiry = uint64(source.expiry)
		err = b.knownMap.Put(&source.key, &value)
	}
	return b.noteFailure("write a known source", err)
}

func (b *Budgets) forgetKnown(key filterSource) error {
	element := b.known[key]
	if element == nil {
		return nil
	}
	b.byAge.Remove(element)
	delete(b.known, key)
	return b.noteFailure("remove a known source", ignoreMissing(b.knownMap.Delete(&key)))
}

// AddFlow gives the datagrams from remote to a local port a budget of their own,
// until each call has been matched by RemoveFlow. It returns [ErrFull] if there
// is no room, and that call needs no match.
func (b *Budgets) AddFlow(remote netip.AddrPort, localPort uint16) error {
	if !remote.IsValid() {
		return errors.New("a flow needs a remote address")
	}
	key := flowKeyOf(remote, localPort)
	return b.locked(func() error {
		if b.flows[key] == 0 {
			if len(b.flows) >= int(b.flowMap.MaxEntries()) {
				return fmt.Errorf("%w: XDP holds %d flows", ErrFull, len(b.flows))
			}
			if err := b.writeFlow(key); err != nil {
				return err
			}
		}
		b.flows[key]++
		return nil
	})
}

func (b *Budgets) writeFlow(key filterFlow) error {
	err := b.flowMap.Update(&key, uint64(0), ebpf.UpdateNoExist)
	if errors.Is(err, ebpf.ErrKeyExist) {
		return nil
	}
	return b.noteFailure("write a flow", err)
}

// RemoveFlow undoes one AddFlow. A missing flow is no error.
func (b *Budgets) RemoveFlow(remote netip.AddrPort, localPort uint16) error {
	key := flowKeyOf(remote, localPort)
	return b.locked(func() error {
		if b.flows[key] > 1 {
			b.flows[key]--
			return nil
		}
		delete(b.flows, key)
		return b.noteFailure("remove a flow", ignoreMissing(b.flowMap.Delete(&key)))
	})
}

// noteFailure has the maps rewritten after a write that failed.
func (b *Budgets) noteFailure(action string, err error) error {
	if err == nil {
		return nil
	}
	b.sendersDamaged = true
	return fmt.Errorf("%s in XDP: %w", action, err)
}

func (b *Budgets) sendersLookIntact() bool {
	return sampleHolds(b.known, func(key filterSource) bool {
		var value filterKnownValue
		return b.knownMap.Lookup(&key, &value) == nil && tick(value.Expiry) == b.known[key].Value.(*knownSource).expiry
	}) && sampleHolds(b.flows, func(key filterFlow) bool {
		var meter uint64
		return b.flowMap.Lookup(&key, &meter) == nil
	})
}

// sampleHolds relies on each pass over a map starting somewhere else.
func sampleHolds[K comparable, V any](entries map[K]V, holds func(K) bool) bool {
	seen := 0
	for key := range entries {
		if !holds(key) {
			return false
		}
		if seen++; seen == sampleSize {
			break
		}
	}
	return true
}

func (b *Budgets) rewriteSenders() error {
	if err := errors.Join(removeUnexpected(b.knownMap, b.known), removeUnexpected(b.flowMap, b.flows)); err != nil {
		return fmt.Errorf("remove unexpected entries from the XDP budget maps: %w", err)
	}
	for _, element := range b.known {
		if err := b.writeKnown(element.Value.(*knownSource)); err != nil {
			return err
		}
	}
	for key := range b.flows {
		if err := b.writeFlow(key); err != nil {
			return err
		}
	}
	return nil
}

func removeUnexpected[K comparable, V any](m *ebpf.Map, wanted map[K]V) error {
	var (
		key        K
		value      []byte
		unexpected []K
	)
	entries := m.Iterate()
	for entries.Next(&key, &value) {
		if _, ok := wanted[key]; !ok {
			unexpected = append(unexpected, key)
		}
	}
	err := entries.Err()
	for _, key := range unexpected {
		err = errors.Join(err, ignoreMissing(m.Delete(&key)))
	}
	return err
}

func ignoreMissing(err error) error {
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil
	}
	return err
}

func sourceKeyOf(p netip.Prefix) (filterSource, error) {
	switch addr := p.Addr(); {
	case addr.Is4() && p.Bits() == 32:
		return filterSource{Host: uint64(binary.BigEndian.Uint32(addr.AsSlice())), Family: familyV4}, nil
	case addr.Is6() && p.Bits() == 64:
		return filterSource{Host: binary.BigEndian.Uint64(addr.AsSlice()), Family: familyV6}, nil
	}
	return filterSource{}, fmt.Errorf("a known source is an IPv4 /32 or an IPv6 /64, not %v", p)
}

// flowKeyOf lays the fields out as they are in a packet.
func flowKeyOf(remote netip.AddrPort, localPort uint16) filterFlow {
	onWire := func(port uint16) uint16 { return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, port)) }
	key := filterFlow{Family: familyV6, SourcePort: onWire(remote.Port()), LocalPort: onWire(localPort)}
	addr := remote.Addr().Unmap()
	if addr.Is4() {
		key.Family = familyV4
	}
	key.Addr = addrWords(addr)
	return key
}
