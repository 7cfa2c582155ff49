package worker

import (
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gaissmai/bart"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// A source is refused this long while the enforcer has not answered the request for its ban.
const provisionalFor = 10 * time.Second

// replica is as much of the ban table as admission needs.
type replica struct {
	// Table holds the block lists alone.
	*bans.Table
	link *ipc.Link
	full atomic.Bool
	// lookups counts the calls of Blocks, which each admission and request makes.
	lookups atomic.Uint64

	// Whoever changes ends holds changing throughout, and mu only for one entry at a time. Requests and offences take only mu.
	changing sync.Mutex
	mu       sync.RWMutex
	// ends is zero for a permanent ban.
	ends *bart.Table[time.Time]
	// provisional holds the sources whose bans the enforcer has yet to answer for, and older those from before agedAt.
	// A sweep drops older whole, so that it need not walk either under mu.
	provisional, older *bart.Table[time.Time]
	agedAt             time.Time
}

func (r *replica) open(host limits.Host, link *ipc.Link) {
	r.Table, r.link, r.ends, r.provisional, r.older = bans.NewTable(host, nil), link, noBans(), noBans(), noBans()
}

func noBans() *bart.Table[time.Time] { return new(bart.Table[time.Time]) }

func running(now, end time.Time) bool { return end.IsZero() || now.Before(end) }

// Blocks implements [guard.Bans].
func (r *replica) Blocks(now time.Time, addr netip.Addr) (banned, listed bool) {
	r.lookups.Add(1)
	if r.Listed(now, cidr.Single(addr)) {
		return true, true
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	return covers(now, r.ends, addr) || covers(now, r.provisional, addr) || covers(now, r.older, addr), false
}

func covers(now time.Time, ends *bart.Table[time.Time], addr netip.Addr) bool {
	for end := range cidr.Covering(ends, cidr.Single(addr)) {
		if running(now, end) {
			return true
		}
	}
	return false
}

// AutoBan implements [guard.Bans]. The enforcer counts the ban, if it makes one.
func (r *replica) AutoBan(now time.Time, request bans.Request, l *limits.Limits) ([]bans.Ban, error) {
	if r.full.Load() {
		return nil, bans.ErrFull
	}
	// Only the enforcer knows all whom a subnet's ban must spare.
	if request.Source == l.Source(request.Source.Addr()) {
		r.mu.Lock()
		r.provisional.Insert(request.Source, now.Add(provisionalFor))
		r.mu.Unlock()
	}
	Ban.Send(r.link, request)
	return nil, nil
}

// setBans lets requests in between the changes, so a ban must come before the lifting of one that it replaces.
func (r *replica) setBans(now time.Time, changes []BanChange, whole bool) {
	r.changing.Lock()
	defer r.changing.Unlock()
	if whole {
		ends := noBans()
		for _, c := range changes {
			c.apply(now, ends)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.ends, r.provisional, r.older = ends, noBans(), noBans()
		return
	}
	for _, c := range changes {
		r.mu.Lock()
		c.apply(now, r.ends)
		r.provisional.Delete(c.Prefix)
		r.older.Delete(c.Prefix)
		r.mu.Unlock()
	}
}

func (c BanChange) apply(now time.Time, ends *bart.Table[time.Time]) {
	if c.Lifted {
		ends.Delete(c.Prefix)
	} else {
		ends.Insert(c.Prefix, bans.Rebase(now, c.Expires))
	}
}

func (r *replica) setLists(lists []List, files ipc.FDs) error {
	old, next, read := r.Lists(), make([]bans.BlockList, len(lists)), 0
	for i, l := range lists {
		if next[i].Typed = l.Typed; l.Was >= 0 {
			next[i].Set = old[l.Was].Set
			continue
		}
		data, readErr := files.Read(read, trusting.Bytes)
		set, err := cidr.DecodeSet(data)
		if err := errors.Join(readErr, err); err != nil {
			return err
		}
		next[i].Set, read = set, read+1
	}
	r.SetLists(next)
	return nil
}

func (r *replica) sweep(now time.Time) {
	r.changing.Lock()
	defer r.changing.Unlock()
	if now.Sub(r.agedAt) >= provisionalFor {
		r.mu.Lock()
		r.provisional, r.older, r.agedAt = noBans(), r.provisional, now
		r.mu.Unlock()
	}
	for _, prefix := range ended(now, r.ends) {
		r.mu.Lock()
		r.ends.Delete(prefix)
		r.mu.Unlock()
	}
}

func ended(now time.Time, ends *bart.Table[time.Time]) (prefixes []netip.Prefix) {
	for prefix, end := range ends.All() {
		if !running(now, end) {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

func (w *Worker) update(c Changes) (ipc.None, error) {
	defer c.FDs.Close()
	now := time.Now()
	// The allow list goes first, so that no one is refused in between.
	if c.Allowed != nil {
		for i := range *c.Allowed {
			entry := &(*c.Allowed)[i]
			entry.Expires = bans.Rebase(now, entry.Expires)
		}
		w.allowed.Set(*c.Allowed)
	}
	if c.Lists != nil {
		if err := w.replica.setLists(*c.Lists, c.FDs); err != nil {
			return ipc.None{}, err
		}
	}
	for _, prefix := range c.Pardons {
		w.guard.Pardon(prefix)
		w.book.Pardon(prefix)
	}
	for _, addr := range c.Logins {
		w.guard.LoggedIn(now, addr)
	}
	w.replica.setBans(now, c.Bans, c.Whole)
	w.replica.full.Store(c.Full)
	w.guard.SetMode(c.Mode)
	w.listener.CloseBanned()
	// A whole update comes from a new enforcer, which has yet to hear of the flows.
	if server := w.web.Load(); c.Whole && server != nil {
		server.RepeatFlows()
	}
	return ipc.None{}, nil
}
