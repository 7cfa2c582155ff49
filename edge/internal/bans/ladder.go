package bans

import (
	"errors"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// Why Convict or Put made no ban.
var (
	ErrAlreadyBanned = errors.New("already banned")
	ErrFull          = errors.New("every ban in the quota is running")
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
	if wide, ok := t.judgeSubnet(now, ban, l); ok {
		made = append(made, wide)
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
	} else if s.held() >= s.quota && !t.evictEnded(now, s) {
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
