package fair

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// Ranking visits every holding, so a flood must not be able to ask for it often.
	rankEvery = 500 * time.Millisecond
	// A holding is safe for a moment whoever has it, and for longer unless its network holds this many more than the newcomer's.
	shortestHold, muchMore = time.Second, 8
	// So many of each class are looked at for one newcomer.
	mostTried = 32
)

// fairHold is how long each class may keep a holding from a newcomer who has less.
var fairHold = [Allowed]time.Duration{Stranger: 5 * time.Second, Established: 30 * time.Second}

// Holding is one slot or socket in use.
type Holding struct {
	Key   Key
	Class Class
	Since time.Time
	// GiveUp frees it, and reports whether it was still held.
	GiveUp func() bool

	rank int
}

// Holders finds who gives way when none is left: strangers first, whoever holds the most, and the oldest. It is safe for concurrent use.
type Holders struct {
	mu       sync.Mutex
	rankedAt time.Time
	// held counts by wide network, subnet and source.
	held [len(Key{})]map[netip.Prefix]int
	// order has each class's holdings, the first to go last.
	order              [Allowed][]*Holding
	strangersHaveShare bool
}

// MakeRoom has one of the holdings that list returns given up for a newcomer, if that is fair.
func (h *Holders) MakeRoom(now time.Time, newcomer Key, class Class, list func() []*Holding) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if now.Sub(h.rankedAt) >= rankEvery {
		h.rank(now, list())
	}
	for theirs, order := range h.order {
		for i, tried := len(order)-1, 0; i >= 0 && tried < mostTried; i-- {
			victim := order[i]
			if !h.yields(now, victim, newcomer, class) {
				tried++
				continue
			}
			order = slices.Delete(order, i, i+1)
			h.order[theirs] = order
			if h.count(victim.Key, -1); victim.GiveUp() {
				h.count(newcomer, 1)
				return true
			}
		}
	}
	return false
}

func (h *Holders) count(key Key, change int) {
	for level, prefix := range key {
		h.held[level][prefix] += change
	}
}

func (h *Holders) yields(now time.Time, victim *Holding, newcomer Key, class Class) bool {
	const source = len(Key{}) - 1
	level := 0
	// An established visitor does not answer for its neighbours.
	for level < source && (victim.Key[level] == newcomer[level] || victim.Class == Established) {
		level++
	}
	theirs, ours := h.held[source][victim.Key[source]], h.held[source][newcomer[source]]
	switch {
	case victim.Class < class && ours < theirs+muchMore, h.held[level][victim.Key[level]] >= h.held[level][newcomer[level]]+muchMore:
		return true
	case victim.Class > class && h.strangersHaveShare:
		return false
	}
	return theirs > ours && now.Sub(victim.Since) >= fairHold[victim.Class]
}

func (h *Holders) rank(now time.Time, all []*Holding) {
	h.rankedAt, h.order = now, [Allowed][]*Holding{}
	for level := range h.held {
		h.held[level] = map[netip.Prefix]int{}
	}
	strangers := 0
	for _, holding := range all {
		if holding.Class == Stranger {
			strangers++
		}
		if h.count(holding.Key, 1); holding.Class < Allowed && now.Sub(holding.Since) >= shortestHold {
			h.order[holding.Class] = append(h.order[holding.Class], holding)
		}
	}
	h.strangersHaveShare = strangers*strangersTurn >= len(all)
	for _, order := range h.order {
		// Each is numbered within its source, by that within its subnet, and by that within its wide network.
		for level := len(Key{}) - 1; ; level-- {
			slices.SortFunc(order, func(a, b *Holding) int { return cmp.Or(a.rank-b.rank, b.Since.Compare(a.Since)) })
			if level < 0 {
				break
			}
			numbered := map[netip.Prefix]int{}
			for _, holding := range order {
				numbered[holding.Key[level]]++
				holding.rank = numbered[holding.Key[level]]
			}
		}
	}
}
