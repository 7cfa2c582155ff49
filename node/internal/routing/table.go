// Package routing keeps the peers that a node knows.
package routing

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const bucketSize = 64

// Table holds verified records of other servers, in Kademlia buckets. It is
// safe for concurrent use.
type Table struct {
	own   wire.Hash
	rules network.Rules

	mu      sync.RWMutex
	buckets [256][]peer.Record // by the number of leading bits shared with own
}

// NewTable returns an empty table for the server with that id.
func NewTable(own wire.Hash, rules network.Rules) *Table { return &Table{own: own, rules: rules} }

// Offer verifies a record and keeps it if it is news. A newer record replaces an
// older one; in a full bucket, a higher score replaces the lowest.
func (t *Table) Offer(record peer.Record, now time.Time) error {
	if record.ID == t.own {
		return nil
	}
	if err := record.Verify(t.rules, now); err != nil {
		return err
	}
	if !t.rules.Admits(record.AddrPort()) {
		return fmt.Errorf("address %v is not allowed on this network", record.AddrPort())
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	index := agreement(t.own, record.ID)
	bucket := t.buckets[index]
	if i := slices.IndexFunc(bucket, func(r peer.Record) bool { return r.ID == record.ID }); i >= 0 {
		if record.SignedAt > bucket[i].SignedAt {
			bucket[i] = record
		}
	} else if len(bucket) < bucketSize {
		t.buckets[index] = append(bucket, record)
	} else if lowest := lowestScorer(bucket, now); record.Score(now) > lowest.Score(now) {
		*lowest = record
	}
	return nil
}

func lowestScorer(bucket []peer.Record, now time.Time) *peer.Record {
	lowest := &bucket[0]
	for i := range bucket {
		if bucket[i].Score(now) < lowest.Score(now) {
			lowest = &bucket[i]
		}
	}
	return lowest
}

// Len counts the peers.
func (t *Table) Len() (n int) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, bucket := range t.buckets {
		n += len(bucket)
	}
	return n
}

// Sample returns up to n different peers, at random.
func (t *Table) Sample(n int) []peer.Record {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var sample []peer.Record
	seen := 0
	for _, bucket := range t.buckets {
		for i := range bucket {
			if seen++; seen <= n {
				sample = append(sample, bucket[i])
			} else if place := rand.IntN(seen); place < n {
				sample[place] = bucket[i]
			}
		}
	}
	return sample
}

// agreement counts the leading bits that two ids share.
func agreement(a, b wire.Hash) int {
	for i := range a {
		if differs := a[i] ^ b[i]; differs != 0 {
			return 8*i + bits.LeadingZeros8(differs)
		}
	}
	return 8 * len(a)
}
