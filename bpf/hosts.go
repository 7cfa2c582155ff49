package bpf

import (
	"crypto/rand"
	"encoding/binary"
	"iter"
	"math/bits"
	"net/netip"

	"github.com/cilium/ebpf"
)

// The layout of a bucket, which src/maps.h describes. A slot ends with its stamp: the word that holds its expiry.
const (
	bucketWords = len(filterBucket{}.Words)
	slotWords4  = 1
	slotWords6  = 2
	spilledFlag = 1 << 31
)

type hashKey [3]uint64

func newHashKey() (key hashKey) {
	var random [len(key) * wordBytes]byte
	rand.Read(random[:])
	for i := range key {
		key[i] = binary.NativeEndian.Uint64(random[i*wordBytes:]) | 1 // an even multiplier loses bits
	}
	return key
}

func (key *hashKey) hash(host uint64) uint64 {
	mixed := (host ^ key[0]) * key[1]
	return (mixed ^ mixed>>32) * key[2]
}

// bucketsFor returns the power of two that leaves buckets at most half full on average.
func bucketsFor(capacity, slotWords int) uint32 {
	return 1 << bits.Len(uint((2*capacity*slotWords-1)/bucketWords))
}

// hostTable holds one family's bans of single hosts: /32s or /64s.
//
// A ban stays where it was first written, in its bucket or else in the spill
// trie, until it ends or the table grows. So the program can never miss one that is being moved.
type hostTable struct {
	array *ebpf.Map
	// memory is the part of array that is in use.
	memory    *sharedMemory
	settings  *sharedMemory
	maskAt    int // in settings
	slotWords int
	key       hashKey
	used      int // slots
	spill     *trie
	spilled   map[int]int // how many of a bucket's bans are in spill
}

// place is where a host belongs. Buckets and slots are identified by the index of a word:
// a bucket by its first, a slot by its stamp.
type place struct {
	host   uint64
	tag    uint32
	bucket int
}

func (f *Filter) newHostTable(array *ebpf.Map, family int, buckets uint32, key hashKey) (*hostTable, error) {
	memory, err := mapFirst(array, int(buckets))
	if err != nil {
		return nil, err
	}
	t := &hostTable{
		array: array, memory: memory, settings: f.settings, maskAt: bucketMasksAt + family,
		slotWords: [...]int{slotWords4, slotWords6}[family], key: key, spill: f.spill, spilled: map[int]int{},
	}
	t.publishSize()
	return t, nil
}

func (t *hostTable) buckets() int { return len(t.memory.words) / bucketWords }

func (t *hostTable) publishSize() { t.settings.store(t.maskAt, uint64(t.buckets()-1)) }

func (t *hostTable) placeOf(p netip.Prefix) place {
	addr := p.Addr().As16()
	host := binary.BigEndian.Uint64(addr[:])
	if t.slotWords == slotWords4 {
		host = uint64(binary.BigEndian.Uint32(addr[12:]))
	}
	hashed := t.key.hash(host)
	at := place{host, uint32(hashed), int(hashed>>32) * bucketWords & (len(t.memory.words) - 1)}
	if t.slotWords == slotWords4 {
		at.tag = uint32(host)
	}
	return at
}

func (t *hostTable) expiryAt(slot int) tick {
	return tick(t.memory.words[slot]) & never
}

func (t *hostTable) hostAt(slot int) uint64 {
	if t.slotWords == slotWords4 {
		return t.memory.words[slot] >> 32
	}
	return t.memory.words[slot-1]
}

func (t *hostTable) prefixAt(slot int) netip.Prefix {
	var addr [16]byte
	binary.BigEndian.PutUint64(addr[:], t.hostAt(slot))
	if t.slotWords == slotWords4 {
		return netip.PrefixFrom(netip.AddrFrom4([4]byte(addr[4:8])), 32)
	}
	return netip.PrefixFrom(netip.AddrFrom16(addr), 64)
}

// slots yields every slot in use, with its expiry.
func (t *hostTable) slots() iter.Seq2[int, tick] {
	return func(yield func(int, tick) bool) {
		for slot := t.slotWords - 1; slot < len(t.memory.words); slot += t.slotWords {
			if expiry := t.expiryAt(slot); expiry != expired && !yield(slot, expiry) {
				return
			}
		}
	}
}

func (t *hostTable) find(at place) (slot int, ok bool) {
	for slot := at.bucket + t.slotWords - 1; slot < at.bucket+bucketWords; slot += t.slotWords {
		if t.hostAt(slot) == at.host && t.expiryAt(slot) != expired {
			return slot, true
		}
	}
	return 0, false
}

func (t *hostTable) hasSpilled(at place, p netip.Prefix) bool {
	return t.memory.words[at.bucket+bucketWords-1]&spilledFlag != 0 && t.spill.has(p)
}

func (t *hostTable) has(p netip.Prefix) bool {
	at := t.placeOf(p)
	_, ok := t.find(at)
	return ok || t.hasSpilled(at, p)
}

func (t *hostTable) put(p netip.Prefix, expiry tick, now instant) error {
	at := t.placeOf(p)
	if slot, ok := t.find(at); ok {
		t.write(slot, at, expiry)
		return nil
	}
	if t.hasSpilled(at, p) {
		return t.spill.put(p, expiry)
	}
	for slot := at.bucket + t.slotWords - 1; slot < at.bucket+bucketWords; slot += t.slotWords {
		if now.isPast(t.expiryAt(slot)) {
			t.clear(slot)
			t.write(slot, at, expiry)
			t.used++
			return nil
		}
	}
	if err := t.spill.put(p, expiry); err != nil {
		return err
	}
	t.countSpilled(at.bucket, +1)
	return nil
}

func (t *hostTable) remove(p netip.Prefix) error {
	at := t.placeOf(p)
	if slot, ok := t.find(at); ok {
		t.clear(slot)
	} else if t.hasSpilled(at, p) {
		return t.unspill(p)
	}
	return nil
}

func (t *hostTable) unspill(p netip.Prefix) error {
	if err := t.spill.remove(p); err != nil {
		return err
	}
	t.countSpilled(t.placeOf(p).bucket, -1)
	return nil
}

func (t *hostTable) write(slot int, at place, expiry tick) {
	if t.slotWords == slotWords6 {
		t.memory.store(slot-1, at.host)
	}
	t.memory.store(slot, uint64(at.tag)<<32|t.memory.words[slot]&spilledFlag|uint64(expiry))
}

func (t *hostTable) clear(slot int) {
	if t.expiryAt(slot) != expired {
		t.used--
	}
	t.memory.store(slot, t.memory.words[slot]&spilledFlag)
}

func (t *hostTable) countSpilled(bucket, change int) {
	if t.spilled[bucket] += change; t.spilled[bucket] == 0 {
		delete(t.spilled, bucket)
	}
	t.flagSpilled(bucket)
}

func (t *hostTable) flagSpilled(bucket int) {
	last := bucket + bucketWords - 1
	t.memory.store(last, t.memory.words[last]&^spilledFlag|wordOf(t.spilled[bucket] > 0)*spilledFlag)
}

// recount derives our bookkeeping from the table itself and from the given
// spilled bans, whoever else has written to it.
func (t *hostTable) recount(spilled []netip.Prefix) {
	t.memory.resetSums()
	t.publishSize()
	t.used = 0
	for range t.slots() {
		t.used++
	}
	clear(t.spilled)
	for _, p := range spilled {
		t.countSpilled(t.placeOf(p).bucket, +1)
	}
	for bucket := 0; bucket < len(t.memory.words); bucket += bucketWords {
		if t.memory.words[bucket+bucketWords-1]&spilledFlag != 0 {
			t.flagSpilled(bucket)
		}
	}
}
