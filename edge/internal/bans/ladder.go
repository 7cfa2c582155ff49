package bans

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// Why Convict made no ban.
var (
	ErrAlreadyBanned = errors.New("already banned")
	ErrFull          = errors.New("every automatic ban in the table is running")
)

// Charge is the case for an automatic ban.
type Charge struct {
	Source netip.Prefix
	Reason string
	// LeastRung is where on the ladder a first offender starts.
	LeastRung int
	// Soft asks for a short ban that leaves the ladder alone.
	Soft bool
}

// Convict bans a source on the next rung of its ladder. It returns that ban,
// followed by its subnet's if this was one banned neighbour too many.
func (t *Table) Convict(now time.Time, c Charge, l *limits.Limits) ([]Ban, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	ban, err := t.sentence(now, c, l)
	if err != nil {
		return nil, err
	}
	made := []Ban{ban}
	if c.Source.Addr().Is6() && !c.Soft && l.CollapseAfter > 0 {
		if wide, ok := t.collapse(now, c.Source, l); ok {
			made = append(made, wide)
		}
	}
	return made, nil
}

func (t *Table) sentence(now time.Time, c Charge, l *limits.Limits) (Ban, error) {
	if t.blocks(now, Auto, c.Source) {
		return Ban{}, ErrAlreadyBanned
	}
	s := &t.shelves[Auto]
	ban := Ban{Prefix: c.Source, Origin: Auto, Reason: c.Reason, Since: now, Soft: c.Soft}
	if old := s.get(c.Source); old != nil {
		ban.Count, ban.LastOffence = old.Count, old.LastOffence
	} else if len(s.byExpiry) >= s.quota && !t.evictEnded(now, s) {
		return Ban{}, ErrFull
	}
	if c.Soft {
		ban.Expires = now.Add(l.SoftBan)
	} else {
		ban.Count, ban.LastOffence = max(t.Count(now, &ban)+1, c.LeastRung), now
		ban.Expires = now.Add(l.Ladder[min(ban.Count, len(l.Ladder))-1])
	}
	t.put(ban)
	return ban, nil
}

// collapse bans source's subnet once enough of its sources are banned: whoever
// holds a /48 has 65,536 sources, and could otherwise fill the table.
func (t *Table) collapse(now time.Time, source netip.Prefix, l *limits.Limits) (Ban, bool) {
	subnet := l.Subnet(source.Addr())
	if !slices.Contains(t.neighbours[subnet], source) {
		t.neighbours[subnet] = append(t.neighbours[subnet], source)
	}
	if len(t.neighbours[subnet]) < l.CollapseAfter {
		return Ban{}, false
	}
	members := t.pruneNeighbours(now, subnet)
	if len(members) < l.CollapseAfter {
		return Ban{}, false
	}
	delete(t.neighbours, subnet)
	reason := fmt.Sprintf("%d sources of this subnet banned", len(members))
	wide, err := t.sentence(now, Charge{Source: subnet, Reason: reason, LeastRung: l.ScoreRung}, l)
	if err != nil {
		return Ban{}, false
	}
	for _, member := range members {
		if ban := t.shelves[Auto].get(member).Ban; !ban.Outlasts(&wide) {
			ban.Expires = now
			t.put(ban)
		}
	}
	return wide, true
}

// pruneNeighbours keeps, and returns, the subnet's sources whose bans still run.
func (t *Table) pruneNeighbours(now time.Time, subnet netip.Prefix) []netip.Prefix {
	members := slices.DeleteFunc(t.neighbours[subnet], func(p netip.Prefix) bool {
		r := t.shelves[Auto].get(p)
		return r == nil || !r.Running(now) || r.Soft
	})
	if t.neighbours[subnet] = members; len(members) == 0 {
		delete(t.neighbours, subnet)
	}
	return members
}
