package bans

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// Table is safe for concurrent use. At, Covering and All leave out the block lists.
type Table struct {
	// Spare, if set before the first ban, keeps automatic and remote bans off a prefix. It runs under the table's lock.
	Spare func(now time.Time, prefix netip.Prefix) bool
	// Hasten, likewise, hears of an automatic ban as soon as it is certain, ahead of the work of recording it.
	Hasten func(prefix netip.Prefix, expires time.Time)

	decay time.Duration
	lists atomic.Pointer[[]BlockList]

	mu          sync.RWMutex
	origins     [originCount]originTable
	feeds       []*Feed
	subscribers []func(Event)
	// remover is set during RemoveBy.
	remover string
	subnets map[netip.Prefix]*subnetBans
	// outlasted holds the manual bans, with other reasons, that end no later than the one in origins.
	outlasted map[netip.Prefix][]Ban
}

// NewTable returns a table that holds the stored bans, even beyond a quota that
// has since been lowered.
func NewTable(host limits.Host, stored []Ban) *Table {
	t := &Table{decay: host.LadderDecay, subnets: map[netip.Prefix]*subnetBans{}, outlasted: map[netip.Prefix][]Ban{}}
	t.origins[Auto].quota = host.AutoBans
	t.origins[Manual].quota = host.ManualBans
	t.origins[Ipset].quota = host.ListEntries
	t.origins[Remote].quota = host.RemoteBans
	t.SetLists(nil)
	for _, b := range stored {
		if b.Origin == Manual {
			t.addManual(b)
		} else {
			t.put(b)
		}
	}
	return t
}

// Put sets the remote ban on a prefix, in place of any other. It returns
// ErrSpared, or ErrFull if the quota is taken by running bans.
func (t *Table) Put(b Ban) error {
	b.Origin = Remote
	t.mu.Lock()
	defer t.mu.Unlock()
	s, now := &t.origins[Remote], time.Now()
	if t.Spare != nil && t.Spare(now, b.Prefix) {
		return ErrSpared
	}
	if s.get(b.Prefix) == nil && s.held() >= s.quota && !t.evictEnded(now, s) {
		return ErrFull
	}
	t.put(b)
	t.emit(Event{Kind: Banned, Ban: b})
	return nil
}

// Replace makes the bans of an origin that is not our own exactly these.
func (t *Table) Replace(origin Origin, bans []Ban) {
	// A source that counts down in whole seconds gives a slightly different expiry at each reading.
	const jitter = 2 * time.Second
	wanted := make(map[netip.Prefix]struct{}, len(bans))
	for _, b := range bans {
		wanted[b.Prefix] = struct{}{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &t.origins[origin]
	for _, r := range slices.Collect(s.all) {
		if _, ok := wanted[r.Prefix]; !ok {
			t.lift(r)
		}
	}
	for _, b := range bans {
		b.Origin = origin
		if old := s.get(b.Prefix); old == nil || old.Reason != b.Reason || old.Expires.Sub(b.Expires).Abs() > jitter {
			t.put(b)
			t.emit(Event{Kind: Banned, Ban: b})
		}
	}
}

// Remove deletes the given bans, and with them their place on the ladder.
func (t *Table) Remove(bans []Ban) { t.RemoveBy("", bans) }

// RemoveBy is Remove at a user's command.
func (t *Table) RemoveBy(user string, bans []Ban) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.remover = user
	defer func() { t.remover = "" }()
	for _, b := range bans {
		if b.Origin == Manual {
			t.removeManual(b)
		} else if r := t.origins[b.Origin].get(b.Prefix); r != nil {
			t.lift(r)
		}
	}
}

// Sweep drops the bans that have ended and whose count has decayed.
func (t *Table) Sweep(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var forgotten []*record
	for _, origin := range []Origin{Auto, Manual, Remote} {
		t.retire(now, &t.origins[origin])
		for r := range t.origins[origin].all {
			if !r.Running(now) && t.Count(now, &r.Ban) == 0 && !r.recentlySoft(now) {
				forgotten = append(forgotten, r)
			}
		}
	}
	for _, r := range forgotten {
		t.remove(r)
	}
	for subnet := range t.subnets {
		t.pruneSubnet(now, subnet)
	}
}

// Blocks reports whether a running ban covers addr, and if so whether the block list does.
func (t *Table) Blocks(now time.Time, addr netip.Addr) (banned, listed bool) {
	single := cidr.Single(addr)
	if t.Listed(now, single) {
		return true, true
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, origin := range [...]Origin{Auto, Manual, Ipset, Remote} {
		if t.blocks(now, origin, single) {
			return true, false
		}
	}
	return false, false
}

func (t *Table) blocks(now time.Time, origin Origin, prefix netip.Prefix) bool {
	for r := range cidr.Covering(&t.origins[origin].byPrefix, prefix) {
		if r.Running(now) {
			return true
		}
	}
	return false
}

// At returns the bans on exactly this prefix, ended ones included.
func (t *Table) At(prefix netip.Prefix) []Ban {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.appendAt(nil, prefix)
}

func (t *Table) appendAt(found []Ban, prefix netip.Prefix) []Ban {
	for i := range t.origins {
		if r := t.origins[i].get(prefix); r != nil {
			found = t.collect(found, r)
		}
	}
	return found
}

// Covering returns the bans that cover the whole prefix, ended ones included.
func (t *Table) Covering(prefix netip.Prefix) (found []Ban) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for i := range t.origins {
		for r := range cidr.Covering(&t.origins[i].byPrefix, prefix) {
			found = t.collect(found, r)
		}
	}
	return found
}

// All returns every ban, ended ones included, in no order.
func (t *Table) All() []Ban {
	t.mu.RLock()
	defer t.mu.RUnlock()
	size := 0
	for i := range t.origins {
		size += t.origins[i].held()
	}
	all := make([]Ban, 0, size)
	for i := range t.origins {
		for r := range t.origins[i].all {
			all = t.collect(all, r)
		}
	}
	return all
}

func (t *Table) collect(found []Ban, r *record) []Ban {
	if found = append(found, r.Ban); r.Origin == Manual {
		return append(found, t.outlasted[r.Prefix]...)
	}
	return found
}

// Fill returns how many of an origin's bans are running, how many records it
// holds with the ended ones, and its quota.
func (t *Table) Fill(now time.Time, origin Origin) (running, held, quota int) {
	if origin == List {
		return t.listFill(now)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &t.origins[origin]
	t.retire(now, s)
	return len(s.current), s.held(), s.quota
}

// Count returns b's rung on the ladder after decay.
func (t *Table) Count(now time.Time, b *Ban) int { return b.countAt(now, t.decay) }

// evictEnded removes the ban that ended first, if any has.
func (t *Table) evictEnded(now time.Time, s *originTable) bool {
	if t.retire(now, s); len(s.ended) == 0 || s.ended[0].Running(now) {
		return false
	}
	t.remove(s.ended[0])
	return true
}

func (t *Table) put(b Ban) {
	t.origins[b.Origin].put(b)
	t.announce(b.Prefix)
}

func (t *Table) lift(r *record) {
	if r.heap == &t.origins[r.Origin].current {
		t.emit(Event{Kind: Lifted, Ban: r.Ban})
	}
	t.remove(r)
}

func (t *Table) remove(r *record) {
	if r.Origin == Manual {
		delete(t.outlasted, r.Prefix)
	}
	t.origins[r.Origin].remove(r)
	t.announce(r.Prefix)
}

func (t *Table) announce(prefix netip.Prefix) {
	for _, f := range t.feeds {
		f.Add(prefix)
	}
}
