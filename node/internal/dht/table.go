package dht

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	bucketSize = 64
	// MaxFailures is how many calls in a row a peer may miss before it is evicted.
	MaxFailures = 3
)

var errOwnRecord = errors.New("the record is this node's own")

// Entry is a peer, and how our calls to it have gone.
type Entry struct {
	peer.Record
	Seen     time.Time // when it last answered us
	Tried    time.Time // when we last called it
	Failures int       // since it last answered
	Greeted  bool      // whether we have announced ourselves to it
	Doubted  bool      // something suggests that it has gone, so it is called next
}

// Table holds other servers in Kademlia buckets. Each has a verified record,
// and has answered at the address in it. It is safe for concurrent use.
type Table struct {
	own   wire.Hash
	rules wire.Rules

	mu      sync.RWMutex
	buckets [257][]Entry // by the number of leading bits shared with own
}

// NewTable returns an empty table for the server with that id.
func NewTable(own wire.Hash, rules wire.Rules) *Table { return &Table{own: own, rules: rules} }

// Check refuses a record that may not enter the table.
func (t *Table) Check(record *peer.Record, now time.Time) error {
	if record.ID == t.own {
		return errOwnRecord
	}
	if !t.rules.Admits(record.AddrPort()) {
		return fmt.Errorf("address %.64q is not allowed on this network", record.Address)
	}
	return record.Verify(t.rules, now)
}

// Hear takes a record from a third party, and reports whether it is worth a call
// to its address. Only a newer record of a known peer at its known address is
// kept without one.
func (t *Table) Hear(record peer.Record, now time.Time) (worthCalling bool) {
	// Verifying is the costly part, and most of what we hear is already known.
	if !t.isNews(&record, now) || t.Check(&record, now) != nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	entry := t.find(record.ID)
	if entry == nil || entry.Address != record.Address {
		return true
	}
	if record.SignedAt > entry.SignedAt {
		record.Version = entry.Version // unsigned, so taken only from the peer itself
		entry.Record = record
	}
	return false
}

func (t *Table) isNews(record *peer.Record, now time.Time) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if entry := t.find(record.ID); entry != nil {
		return record.SignedAt > entry.SignedAt
	}
	bucket := *t.bucketOf(record.ID)
	return len(bucket) < bucketSize || record.Score(now) > lowestScorer(bucket, now).Score(now)
}

// Confirm takes a checked record whose server answered at its address at that
// time. In a full bucket, a higher score replaces the lowest.
func (t *Table) Confirm(record peer.Record, seen time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fresh, bucket := Entry{Record: record, Seen: seen, Tried: seen}, t.bucketOf(record.ID)
	if entry := t.find(record.ID); entry != nil {
		fresh.Greeted = entry.Greeted
		*entry = fresh
	} else if len(*bucket) < bucketSize {
		*bucket = append(*bucket, fresh)
	} else if lowest := lowestScorer(*bucket, seen); record.Score(seen) > lowest.Score(seen) {
		*lowest = fresh
	}
}

// Greeted notes that a peer answered our announce.
func (t *Table) Greeted(id wire.Hash, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if entry := t.find(id); entry != nil {
		*entry = Entry{Record: entry.Record, Seen: now, Tried: now, Greeted: true}
	}
}

// Failed notes that a peer missed a call, and reports whether that evicted it.
func (t *Table) Failed(id wire.Hash, now time.Time) (evicted bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	entry := t.find(id)
	if entry == nil {
		return false
	}
	entry.Tried, entry.Doubted = now, false
	if entry.Failures++; entry.Failures < MaxFailures {
		return false
	}
	bucket := t.bucketOf(id)
	*bucket = slices.DeleteFunc(*bucket, func(e Entry) bool { return e.ID == id })
	return true
}

// doubt marks a peer, unless it was called just now or is being called again anyway.
func (t *Table) doubt(id wire.Hash, allow func() bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.find(id); e != nil && !e.Doubted && e.Failures == 0 && time.Since(e.Tried) >= firstRetry {
		e.Doubted = allow()
	}
}

func (t *Table) bucketOf(id wire.Hash) *[]Entry { return &t.buckets[wire.Agreement(t.own, id)] }

func (t *Table) find(id wire.Hash) *Entry {
	bucket := *t.bucketOf(id)
	for i := range bucket {
		if bucket[i].ID == id {
			return &bucket[i]
		}
	}
	return nil
}

func lowestScorer(bucket []Entry, now time.Time) *Entry {
	lowest, least := &bucket[0], bucket[0].Score(now)
	for i := range bucket {
		if score := bucket[i].Score(now); score < least {
			lowest, least = &bucket[i], score
		}
	}
	return lowest
}

// each visits the entries, from the nearest bucket outward. The caller holds the lock.
func (t *Table) each(yield func(*Entry) bool) {
	for b := len(t.buckets) - 1; b >= 0; b-- {
		for i := range t.buckets[b] {
			if !yield(&t.buckets[b][i]) {
				return
			}
		}
	}
}

// answering is each, without the peers that missed their last call.
func (t *Table) answering(yield func(*Entry) bool) {
	t.each(func(e *Entry) bool { return e.Failures > 0 || yield(e) })
}

// Answering returns the ids of the peers that answered their last call.
func (t *Table) Answering() (ids []wire.Hash) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for entry := range t.answering {
		ids = append(ids, entry.ID)
	}
	return ids
}

// Has reports whether the server is a peer.
func (t *Table) Has(id wire.Hash) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.find(id) != nil
}

// Len counts the peers.
func (t *Table) Len() (n int) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, bucket := range &t.buckets {
		n += len(bucket)
	}
	return n
}

// Entries returns every peer, those nearest to this node first.
func (t *Table) Entries() (entries []Entry) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for entry := range t.each {
		entries = append(entries, *entry)
	}
	return entries
}

// Stalest returns the peer that has gone longest without a call, among those
// that pass the test. The test also learns how many peers are in nearer buckets.
func (t *Table) Stalest(test func(entry *Entry, nearer int) bool) (Entry, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var stalest *Entry
	nearer := 0
	for b := len(t.buckets) - 1; b >= 0; b-- {
		for i := range t.buckets[b] {
			if entry := &t.buckets[b][i]; test(entry, nearer) && (stalest == nil || entry.Tried.Before(stalest.Tried)) {
				stalest = entry
			}
		}
		nearer += len(t.buckets[b])
	}
	if stalest == nil {
		return Entry{}, false
	}
	return *stalest, true
}

// Sample returns up to n different peers, at random.
func (t *Table) Sample(n int) (sample []peer.Record) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	seen := 0
	for entry := range t.each {
		if seen++; seen <= n {
			sample = append(sample, entry.Record)
		} else if place := rand.IntN(seen); place < n {
			sample[place] = entry.Record
		}
	}
	return sample
}

// Nearest returns the n servers that share most leading bits with key, and all
// that tie with the last, nearest first. This node, given as self, competes too.
// A peer that missed its last call does not, so that its buckets pass on without delay.
func (t *Table) Nearest(key wire.Hash, n int, self peer.Record) []peer.Record {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var counts [257]int
	counts[wire.Agreement(key, t.own)]++
	for entry := range t.answering {
		counts[wire.Agreement(key, entry.ID)]++
	}
	least, found := len(counts), 0
	for least > 0 && found < n {
		least--
		found += counts[least]
	}

	nearest := make([]peer.Record, 0, found)
	if wire.Agreement(key, t.own) >= least {
		nearest = append(nearest, self)
	}
	for entry := range t.answering {
		if wire.Agreement(key, entry.ID) >= least {
			nearest = append(nearest, entry.Record)
		}
	}
	slices.SortStableFunc(nearest, func(a, b peer.Record) int {
		return cmp.Compare(wire.Agreement(key, b.ID), wire.Agreement(key, a.ID))
	})
	return nearest
}
