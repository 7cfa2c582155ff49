package ipset

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

const (
	// maxTimeout, 24.8 days, is the longest that the kernel counts down.
	// A longer entry is written with it, and renewed when half has passed.
	maxTimeout = 2_147_483 * time.Second
	// slack covers whole-second timeouts and the time that a listing takes.
	slack = 5 * time.Second
	// auditPause, per entry, spaces out full comparisons: 20 s for 200,000.
	auditPause = 100 * time.Microsecond
	// A spare set is filled, then swapped with the set that it replaces.
	spareBans, spareAllowed = "hv_edge_spare", "hv_edge_spare_allowed"
)

// set is one kernel set and what was written to it.
type set struct {
	name   string
	family *family
	// everyone marks the set for the prefix /0. A kernel set cannot hold that,
	// so this one holds its two halves, apart from real bans of a half.
	everyone  bool
	held      map[netip.Prefix]time.Time
	nextAudit time.Time
}

func (s *set) takes(prefix netip.Prefix) bool {
	return prefix.Addr().BitLen() == s.family.halves[0].Addr().BitLen() && (prefix.Bits() == 0) == s.everyone
}

// members returns what the set must hold for those entries that belong in it.
func (s *set) members(entries []layer.Entry) (members []layer.Entry) {
	for _, e := range entries {
		switch {
		case !s.takes(e.Prefix):
		case s.everyone:
			for _, half := range s.family.halves {
				members = append(members, layer.Entry{Prefix: half, Expires: e.Expires})
			}
		default:
			members = append(members, e)
		}
	}
	return members
}

// elements rounds up: zero seconds would make a nearly expired ban permanent.
func elements(members []layer.Entry) []element {
	out, now := make([]element, len(members)), time.Now()
	for i, m := range members {
		out[i].prefix = m.Prefix
		if !m.Expires.IsZero() {
			left := min(max(m.Expires.Sub(now), time.Second), maxTimeout)
			out[i].seconds = uint32((left + time.Second - 1) / time.Second)
		}
	}
	return out
}

// replace gives the set new contents, the state's Bans, in one step.
func (s *set) replace(c conn, spareName string, contents layer.State, capacity int) error {
	existing, err := c.sizes()
	if err != nil {
		return err
	}
	if _, ok := existing[spareName]; ok {
		if err := c.destroy(spareName); err != nil {
			return err
		}
	}
	size := 0
	for batch := range contents.Batches() {
		size += len(s.members(batch))
	}
	// The margin is for bans that have expired, but whose last second is running.
	if err := c.create(spareName, s.family.id, size, 2*max(capacity, size)); err != nil {
		return err
	}
	spare := &set{name: spareName, family: s.family, everyone: s.everyone, held: map[netip.Prefix]time.Time{}}
	if err := spare.fill(c, contents); err != nil {
		return errors.Join(err, c.destroy(spareName))
	}
	if _, ok := existing[s.name]; ok {
		err = errors.Join(c.swap(spareName, s.name), c.destroy(spareName))
	} else {
		err = c.rename(spareName, s.name)
	}
	s.held = spare.held
	s.postponeAudit()
	return err
}

func (s *set) fill(c conn, contents layer.State) error {
	for batch := range contents.Batches() {
		if err := s.put(c, batch); err != nil {
			return err
		}
	}
	put, remove := contents.Changes()
	return errors.Join(s.remove(c, layer.Entries(remove)), s.put(c, put))
}

func (s *set) hold(members []layer.Entry) {
	for _, m := range members {
		s.held[m.Prefix] = m.Expires
	}
}

func (s *set) put(c conn, entries []layer.Entry) error {
	members := s.members(entries)
	s.hold(members)
	return c.add(s.name, elements(members))
}

func (s *set) remove(c conn, entries []layer.Entry) error {
	members := s.members(entries)
	for _, m := range members {
		delete(s.held, m.Prefix)
	}
	return c.remove(s.name, elements(members))
}

// check compares the set with what was written, given its size as of now.
// The size is quick to get and shows most damage; an audit shows the rest.
func (s *set) check(c conn, size int) error {
	running, now := 0, time.Now()
	for prefix, expires := range s.held {
		if expires.IsZero() || expires.Sub(now) > time.Second {
			running++
		} else if now.Sub(expires) > slack {
			delete(s.held, prefix)
		}
	}
	if size < running {
		return fmt.Errorf("set %s holds %d of its %d entries", s.name, size, running)
	}
	if size == 0 || now.Before(s.nextAudit) {
		return nil
	}
	defer s.postponeAudit()
	return s.audit(c)
}

func (s *set) postponeAudit() {
	s.nextAudit = time.Now().Add(time.Duration(len(s.held)) * auditPause)
}

// audit compares every entry, and renews those that would run out early.
func (s *set) audit(c conn) error {
	found, err := c.members(s.name)
	if err != nil {
		return err
	}
	seconds := make(map[netip.Prefix]uint32, len(found))
	for _, el := range found {
		if _, ok := s.held[el.prefix]; !ok {
			return fmt.Errorf("set %s holds a stray %v", s.name, el.prefix)
		}
		seconds[el.prefix] = el.seconds
	}
	var renew []layer.Entry
	now := time.Now()
	for prefix, expires := range s.held {
		n, present := seconds[prefix]
		left, wanted := time.Duration(n)*time.Second, expires.Sub(now)
		switch {
		case !expires.IsZero() && wanted < time.Second:
		case !present:
			return fmt.Errorf("set %s lacks %v", s.name, prefix)
		case expires.IsZero() != (n == 0), n > 0 && left+slack < min(wanted, maxTimeout/2):
			renew = append(renew, layer.Entry{Prefix: prefix, Expires: expires})
		}
	}
	return c.add(s.name, elements(renew))
}
