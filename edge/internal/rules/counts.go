package rules

import (
	"hash/maphash"
	"math"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/match"
)

const (
	// A counter can stand in any place of one row, and a wide network can reach only some of the rows.
	rows, placesPerRow, rowsPerNetwork = 8192, 8, 256
	// Up to this limit each match has its own time. Beyond, those close together share one.
	exactUpTo = 32
	// A refusal that a page may have caused lasts no longer than the longest soft ban.
	longestFromPage = 15 * time.Minute
)

// counts holds each rule's matches by source or subnet. When a row is full, the counter that is furthest
// from its limit gives way, so a crowd must come as near to being punished as whoever it would hide.
type counts struct {
	mu    sync.Mutex
	seed  maphash.Seed
	start time.Time
	rows  *[rows][placesPerRow]*counter
}

type counter struct {
	rule   string
	prefix netip.Prefix
	limit  int
	window time.Duration
	stamps []stamp
	// last is the latest source, and sharedAt when that was another than the one before.
	last     netip.Prefix
	sharedAt time.Duration
	// until is the end of a refusal that has a length.
	until time.Duration
}

type stamp struct {
	at       time.Duration
	path     uint32
	matches  uint16
	fromPage bool
}

// hit is one match.
type hit struct {
	counted, source netip.Prefix
	// path is set if each path counts once.
	path     string
	fromPage bool
}

// tally is the state of a counter that has reached its limit.
type tally struct {
	matches int
	// fromPage means that a page may have caused any of them, and shared that several sources made them.
	fromPage, shared bool
	// left is how long until it falls below the limit.
	left time.Duration
}

func (c *counter) matches(at time.Duration) (sum int) {
	c.stamps = slices.DeleteFunc(c.stamps, func(s stamp) bool { return at-s.at > c.window })
	for _, s := range c.stamps {
		sum += int(s.matches)
	}
	return sum
}

func (c *counter) nearness(at time.Duration) float64 {
	switch {
	case c == nil:
		return -1
	case at < c.until:
		return 1
	}
	return float64(c.matches(at)) / float64(c.limit)
}

// find needs the lock. It returns nil if there is no counter, unless it is to make one.
func (t *counts) find(now time.Time, rule *match.Rule, prefix netip.Prefix, create bool) (_ *counter, at time.Duration) {
	if t.rows == nil {
		t.seed, t.start, t.rows = maphash.MakeSeed(), now.Add(-time.Second), new([rows][placesPerRow]*counter)
	}
	at = now.Sub(t.start)
	type place struct {
		network netip.Prefix
		row     uint64
	}
	own := maphash.Comparable(t.seed, prefix) + maphash.String(t.seed, rule.Name)
	row := &t.rows[maphash.Comparable(t.seed, place{cidr.Wide(prefix.Addr()), own % rowsPerNetwork})%rows]
	i := slices.IndexFunc(row[:], func(c *counter) bool { return c != nil && c.prefix == prefix && c.rule == rule.Name })
	if i < 0 {
		if !create {
			return nil, at
		}
		// Among equals, the last place changes hands, and the others stay.
		i = placesPerRow - 1
		for other := range row {
			if row[other].nearness(at) < row[i].nearness(at) {
				i = other
			}
		}
		row[i] = &counter{rule: rule.Name, prefix: prefix}
	}
	row[i].limit, row[i].window = rule.Limit, rule.Window
	return row[i], at
}

// add counts a match, and reports whether the limit is reached.
func (t *counts) add(now time.Time, rule *match.Rule, h hit) (tally, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c, at := t.find(now, rule, h.counted, true)
	if at < c.until {
		return tally{matches: rule.Limit, left: c.until - at}, true
	}
	matches, s := c.matches(at)+1, stamp{at: at, matches: 1, fromPage: h.fromPage}
	if rule.Probing {
		s.path = uint32(maphash.String(t.seed, h.path))
		if slices.ContainsFunc(c.stamps, func(old stamp) bool { return old.path == s.path }) {
			return tally{}, false
		}
	}
	if c.last.IsValid() && c.last != h.source {
		c.sharedAt = at
	}
	c.last = h.source
	// A request that is refused does not count, so that a limit on a rate lets that rate through.
	if matches < rule.Limit || len(rule.Statuses) > 0 {
		c.record(s)
	}
	if matches < rule.Limit {
		return tally{}, false
	}
	result := tally{
		matches: matches, left: c.left(at), shared: len(c.stamps) > 0 && c.sharedAt > c.stamps[0].at,
		fromPage: h.fromPage || slices.ContainsFunc(c.stamps, func(s stamp) bool { return s.fromPage }),
	}
	if rule.Action == match.Ban {
		c.stamps = nil
	} else if rule.For > 0 {
		if result.left = rule.For; result.fromPage {
			result.left = min(rule.For, longestFromPage)
		}
		c.stamps, c.until = nil, at+result.left
	}
	return result, true
}

func (c *counter) record(s stamp) {
	n := len(c.stamps)
	if n > 0 && c.limit > exactUpTo && s.at-c.stamps[n-1].at < c.window/exactUpTo && c.stamps[n-1].matches < math.MaxUint16 {
		c.stamps[n-1].matches++
		c.stamps[n-1].fromPage = c.stamps[n-1].fromPage || s.fromPage
		return
	}
	// Responses that were on their way can take a count past its limit.
	c.stamps = append(c.stamps[max(0, n-c.limit+1):], s)
}

func (c *counter) left(at time.Duration) time.Duration {
	if len(c.stamps) == 0 {
		return 0
	}
	return c.stamps[0].at + c.window - at + time.Millisecond
}

// reached reports whether responses have brought a counter to its limit, and for how long.
func (t *counts) reached(now time.Time, rule *match.Rule, prefix netip.Prefix) (time.Duration, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c, at := t.find(now, rule, prefix, false)
	if c.nearness(at) < 1 {
		return 0, false
	}
	return max(c.until-at, c.left(at)), true
}

// forget clears the counters that overlap prefix.
func (t *counts) forget(prefix netip.Prefix) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := 0; t.rows != nil && i < rows; i++ {
		for place, c := range t.rows[i] {
			if c != nil && c.prefix.Overlaps(prefix) {
				t.rows[i][place] = nil
			}
		}
	}
}
