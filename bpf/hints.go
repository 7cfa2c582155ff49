package bpf

import (
	"encoding/binary"
	"net/netip"

	"github.com/cilium/ebpf"
)

// hintedTrie is a trie that the program searches only for addresses whose first
// 16 bits are marked in a bitmap, one per family. An empty trie is never searched.
type hintedTrie struct {
	*trie
	settings *sharedMemory
	hintsAt  int
	// hasStaleHints is set once an entry has gone. A stale hint costs only time.
	hasStaleHints bool
}

func newHintedTrie(kernel *ebpf.Map, settings *sharedMemory, hintsAt int) *hintedTrie {
	return &hintedTrie{trie: newTrie(kernel), settings: settings, hintsAt: hintsAt}
}

// hintsFor yields the bits that mark a prefix, by word of the two bitmaps.
func hintsFor(p netip.Prefix, mark func(word int, bits uint64)) {
	first := familyOf(p)<<16 | int(binary.BigEndian.Uint16(p.Addr().AsSlice()))
	count := 1 << max(0, 16-p.Bits())
	// The run is aligned to its length, so it fills whole words or lies in one.
	for bit := first; bit < first+count; bit += 64 {
		mark(bit/64, ^uint64(0)>>max(0, 64-count)<<(bit%64))
	}
}

func (t *hintedTrie) put(p netip.Prefix, expiry tick) error {
	hintsFor(p, func(word int, bits uint64) {
		t.settings.store(t.hintsAt+word, t.settings.words[t.hintsAt+word]|bits)
	})
	return t.trie.put(p, expiry)
}

func (t *hintedTrie) remove(p netip.Prefix) error {
	t.hasStaleHints = t.hasStaleHints || t.has(p)
	return t.trie.remove(p)
}

func (t *hintedTrie) reload() error {
	t.hasStaleHints = true
	return t.trie.reload()
}

// retain removes every entry that keep refuses, and every stale hint.
func (t *hintedTrie) retain(keep func(netip.Prefix, tick) bool) error {
	for p, expiry := range t.entries {
		if !keep(p, expiry) {
			if err := t.remove(p); err != nil {
				return err
			}
		}
	}
	t.dropStaleHints()
	return nil
}

func (t *hintedTrie) dropStaleHints() {
	if !t.hasStaleHints {
		return
	}
	var hints [2 * bitmapWords]uint64
	for p := range t.entries {
		hintsFor(p, func(word int, bits uint64) { hints[word] |= bits })
	}
	for word, bits := range hints {
		t.settings.store(t.hintsAt+word, bits)
	}
	t.hasStaleHints = false
}
