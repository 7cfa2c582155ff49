package bans

import (
	"cmp"
	"errors"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// Why AutoBan or Put made no ban.
var (
	ErrAlreadyBanned = errors.New("already banned")
	ErrSpared        = errors.New("spared from automatic bans")
	ErrFull          = errors.New("every ban in the quota is running")
)

// Request asks for an automatic ban.
type Request struct {
	// Source may be a subnet. Its ban then leaves out the sources in Except, and those that are spared.
	Source netip.Prefix
	Except []netip.Prefix
	// Cause is cleaned before it is kept.
	Cause Cause
	// LeastRung is where on the ladder a first offender starts.
	LeastRung int
	// Soft asks for a short ban that leaves the ladder alone.
	Soft bool
	// Lengthens makes a soft ban that recurs longer.
	Lengthens bool
	// For, if set, replaces the rung's length.
	For time.Duration
}

// A soft ban that lengthens is five times the one before, up to 15 times the first, if that one ended within softMemory.
const (
	softGrowth, longestSoft = 5, 15
	softMemory              = time.Hour
)

// AutoBan bans a source on the next rung of its ladder. It returns that ban,
// followed by its subnet's if this was one banned neighbour too many.
func (t *Table) AutoBan(now time.Time, r Request, l *limits.Limits) ([]Ban, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.Source.Bits() < l.Source(r.Source.Addr()).Bits() {
		return t.banAround(now, r, l)
	}
	ban, err := t.banOnLadder(now, r, l)
	if err != nil {
		return nil, err
	}
	made := []Ban{ban}
	if wide, ok := t.maybeBanSubnet(now, ban, r.Cause.Service, l); ok {
		made = append(made, wide)
	}
	return made, nil
}

func (b *Ban) recentlySoft(now time.Time) bool { return b.Soft && now.Sub(b.Expires) < softMemory }

func (t *Table) banOnLadder(now time.Time, r Request, l *limits.Limits) (Ban, error) {
	if t.Spare != nil && t.Spare(now, r.Source) {
		return Ban{}, ErrSpared
	}
	if t.blocks(now, Auto, r.Source) {
		return Ban{}, ErrAlreadyBanned
	}
	s := &t.origins[Auto]
	t.retire(now, s)
	ban := Ban{Prefix: r.Source, Origin: Auto, Since: now, Soft: r.Soft}
	softFor := l.SoftBan
	if old := s.get(r.Source); old != nil {
		if r.Lengthens && old.recentlySoft(now) {
			softFor = min(old.Expires.Sub(old.Since)*softGrowth, l.SoftBan*longestSoft)
		}
		ban.Count, ban.LastOffence = old.Count, old.LastOffence
	} else if s.held() >= s.quota && !t.evictEnded(now, s) {
		return Ban{}, ErrFull
	}
	if r.Soft {
		ban.Expires = now.Add(softFor)
	} else {
		ban.Count, ban.LastOffence = max(t.Count(now, &ban)+1, r.LeastRung), now
		ban.Expires = now.Add(cmp.Or(r.For, l.Ladder[min(ban.Count, len(l.Ladder))-1]))
	}
	if t.Hasten != nil {
		t.Hasten(ban.Prefix, ban.Expires)
	}
	r.Cause = r.Cause.Clean()
	ban.Reason, ban.Evidence = r.Cause.Reason(), pack(r.Cause.Offences)
	t.put(ban)
	t.emit(Event{Kind: Banned, Ban: ban, Cause: r.Cause})
	return ban, nil
}
