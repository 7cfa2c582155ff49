package fair

import (
	"maps"
	"net/netip"
	"strings"
	"sync"
	"time"
)

const (
	// Whatever makes up more than one part in this many is sure to be counted.
	mostCounters = 128
	// Counts halve this often, so that they follow the crowd.
	crowdHalfLife = 10 * time.Second
	longestTrait  = 140
)

// Traits are what the strangers' requests have had in common lately. Each count is at most the true one.
type Traits struct {
	Requests                        int
	Networks, Subnets               map[netip.Prefix]int
	Fingerprints, UserAgents, Paths map[string]int
}

// Crowd counts traits in bounded memory. It is safe for concurrent use.
type Crowd struct {
	mu       sync.Mutex
	traits   Traits
	halvedAt time.Time
}

// Add counts a request.
func (c *Crowd) Add(now time.Time, key Key, fingerprint, userAgent, path string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.age(now)
	t := &c.traits
	t.Requests++
	tally(&t.Networks, key[0])
	tally(&t.Subnets, key[1])
	tally(&t.Fingerprints, fingerprint)
	tally(&t.UserAgents, strings.Clone(userAgent[:min(len(userAgent), longestTrait)]))
	tally(&t.Paths, strings.Clone(generalise(path)))
}

// generalise keeps a path's first segment, up to its first digit.
func generalise(path string) string {
	if end := strings.IndexAny(path[min(1, len(path)):], "/0123456789;") + 1; end > 0 && path[end] == '/' {
		path = path[:end+1] + "*"
	} else if end > 0 {
		path = path[:end] + "*"
	}
	return path[:min(len(path), longestTrait)]
}

// tally is the Misra-Gries summary: a key that finds no counter takes one off each of the others.
func tally[K comparable](counts *map[K]int, key K) {
	if *counts == nil {
		*counts = map[K]int{}
	}
	if m := *counts; len(m) < mostCounters || m[key] > 0 {
		m[key]++
	} else {
		shrink(m, func(n int) int { return n - 1 })
	}
}

func shrink[K comparable](counts map[K]int, less func(int) int) {
	for key, n := range counts {
		if counts[key] = less(n); counts[key] == 0 {
			delete(counts, key)
		}
	}
}

func (c *Crowd) age(now time.Time) {
	halvings := now.Sub(c.halvedAt) / crowdHalfLife
	if halvings <= 0 {
		return
	}
	t, halve := &c.traits, func(n int) int { return n >> halvings }
	c.halvedAt, t.Requests = now, halve(t.Requests)
	shrink(t.Networks, halve)
	shrink(t.Subnets, halve)
	shrink(t.Fingerprints, halve)
	shrink(t.UserAgents, halve)
	shrink(t.Paths, halve)
}

// Traits returns a copy.
func (c *Crowd) Traits(now time.Time) Traits {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.age(now)
	t := &c.traits
	return Traits{t.Requests, maps.Clone(t.Networks), maps.Clone(t.Subnets), maps.Clone(t.Fingerprints), maps.Clone(t.UserAgents), maps.Clone(t.Paths)}
}
