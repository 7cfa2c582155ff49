package bpf

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
)

const (
	familyV4, familyV6 = 0, 1
	familyBits         = 32

	// sampleSize is how many entries of a trie or hash map one check reads back.
	sampleSize = 32
)

// trie is a kernel prefix trie, with a copy of its entries on our side.
type trie struct {
	kernel  *ebpf.Map
	entries map[netip.Prefix]tick
}

func newTrie(kernel *ebpf.Map) *trie {
	return &trie{kernel, map[netip.Prefix]tick{}}
}

func familyOf(p netip.Prefix) int {
	if p.Addr().Is4() {
		return familyV4
	}
	return familyV6
}

func trieKeyOf(p netip.Prefix) filterTrieKey {
	return filterTrieKey{Length: uint32(familyBits + p.Bits()), Family: uint32(familyOf(p)), Addr: addrWords(p.Addr())}
}

// addrWords lays an address out as it is in a packet.
func addrWords(addr netip.Addr) (words [4]uint32) {
	bytes := addr.AsSlice()
	for i := range len(bytes) / 4 {
		words[i] = binary.NativeEndian.Uint32(bytes[4*i:])
	}
	return words
}

func (key *filterTrieKey) prefix() netip.Prefix {
	var bytes [16]byte
	for i, word := range key.Addr {
		binary.NativeEndian.PutUint32(bytes[4*i:], word)
	}
	addr := netip.AddrFrom16(bytes)
	if key.Family == familyV4 {
		addr = netip.AddrFrom4([4]byte(bytes[:4]))
	}
	return netip.PrefixFrom(addr, int(key.Length)-familyBits)
}

func (t *trie) has(p netip.Prefix) bool {
	return t.entries[p] != expired
}

func (t *trie) put(p netip.Prefix, expiry tick) error {
	if t.entries[p] == expiry {
		return nil
	}
	key := trieKeyOf(p)
	if err := t.kernel.Put(&key, &filterTrieValue{Expiry: uint32(expiry), Length: key.Length}); err != nil {
		return fmt.Errorf("write %v to XDP: %w", p, err)
	}
	t.entries[p] = expiry
	return nil
}

func (t *trie) remove(p netip.Prefix) error {
	if !t.has(p) {
		return nil
	}
	key := trieKeyOf(p)
	if err := ignoreMissing(t.kernel.Delete(&key)); err != nil {
		return fmt.Errorf("delete %v from XDP: %w", p, err)
	}
	delete(t.entries, p)
	return nil
}

// read returns what the kernel holds, and apart from that the keys of any
// entries that put cannot have written.
func (t *trie) read() (entries map[netip.Prefix]tick, malformed []filterTrieKey, err error) {
	entries = make(map[netip.Prefix]tick, len(t.entries))
	var key filterTrieKey
	var value filterTrieValue
	all := t.kernel.Iterate()
	for all.Next(&key, &value) {
		if p := key.prefix().Masked(); p.IsValid() && trieKeyOf(p) == key && value.Length == key.Length && value.Expiry != 0 {
			entries[p] = tick(value.Expiry)
		} else {
			malformed = append(malformed, key)
		}
	}
	if err := all.Err(); err != nil {
		return nil, nil, fmt.Errorf("read %v: %w", t.kernel, err)
	}
	return entries, malformed, nil
}

// reload reads our copy from the kernel again, whoever else has written to the trie.
func (t *trie) reload() error {
	entries, malformed, err := t.read()
	if err != nil {
		return err
	}
	for _, key := range malformed {
		if err := t.kernel.Delete(&key); err != nil {
			return fmt.Errorf("delete a malformed entry of %v: %w", t.kernel, err)
		}
	}
	t.entries = entries
	return nil
}

// isIntact reads back a few entries, different ones each time.
func (t *trie) isIntact() bool {
	return sampleHolds(t.entries, func(p netip.Prefix) bool {
		key := trieKeyOf(p)
		var value filterTrieValue
		return t.kernel.Lookup(&key, &value) == nil && value.Length == key.Length && tick(value.Expiry) == t.entries[p]
	})
}
