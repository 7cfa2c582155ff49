package supervisor

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

// replicated is what a worker knows, beside the bans that its feed tracks.
type replicated struct {
	allowVersion uint64
	lists        []bans.BlockList
	mode         guard.Mode
	full         bool
}

// Sync returns once every worker has the table's changes, and has closed the connections of whoever is banned.
func (s *Supervisor) Sync() {
	var pushes sync.WaitGroup
	for _, c := range s.all() {
		pushes.Go(func() { _ = c.push() }) // A worker that fails is replaced, and its connections end with it.
	}
	pushes.Wait()
}

// Wake is Sync without the wait.
func (s *Supervisor) Wake() {
	for _, c := range s.all() {
		c.rouse()
	}
}

func (c *child) rouse() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// Pardon has the workers clear the scores in prefix, with the next change.
func (s *Supervisor) Pardon(prefix netip.Prefix) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.children {
		c.pardons = append(c.pardons, prefix)
		c.rouse()
	}
}

// mostLogins bounds the logins that wait for a worker. One that is left out stays a stranger there.
const mostLogins = 1000

// LoggedIn has the workers take addr as known, with the next change.
func (s *Supervisor) LoggedIn(addr netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.children {
		if len(c.logins) < mostLogins {
			c.logins = append(c.logins, addr)
			c.rouse()
		}
	}
}

func (c *child) push() error {
	c.pushing.Lock()
	defer c.pushing.Unlock()
	changes, changed, err := c.collect(time.Now())
	defer func() { changes.FDs.Close() }()
	if err == nil && changed {
		_, err = ask(c, worker.Update, changes, answerTimeout)
	}
	if err != nil && !errors.Is(err, ipc.ErrClosed) {
		c.kill(fmt.Errorf("it could not follow the ban table: %w", err))
	}
	return err
}

func (c *child) collect(now time.Time) (changes worker.Changes, changed bool, err error) {
	s, old := c.owner, c.sent
	running, _, quota := s.Table.Fill(now, bans.Auto)
	c.sent = &replicated{s.Allowed.Version(), s.Table.Lists(), s.Guard.Mode(), running >= quota}
	changes = worker.Changes{Whole: old == nil, Mode: c.sent.mode, Full: c.sent.full}
	s.mu.Lock()
	changes.Pardons, c.pardons = c.pardons, nil
	changes.Logins, c.logins = c.logins, nil
	s.mu.Unlock()
	if changes.Whole {
		c.feed.Take()
		old, changes.Bans = new(replicated), latestEnds(now, s.Table.All(), nil)
	} else {
		prefixes, found := s.Table.Changes(c.feed)
		changes.Bans = latestEnds(now, found, prefixes)
	}
	if old.allowVersion != c.sent.allowVersion {
		entries := append([]bans.AllowEntry{}, s.Allowed.All(now)...)
		for i := range entries {
			entries[i].Expires = bans.Rebase(now, entries[i].Expires)
		}
		changes.Allowed = &entries
	}
	if changes.Whole || !slices.Equal(old.lists, c.sent.lists) {
		changes.Lists, changes.FDs, err = listChanges(old.lists, c.sent.lists)
	}
	changed = changes.Lists != nil || changes.Allowed != nil || len(changes.Bans)+len(changes.Pardons)+len(changes.Logins) > 0 || old.mode != c.sent.mode || old.full != c.sent.full
	return changes, changed, err
}

// latestEnds gives each banned prefix its last expiry, and lifts those of prefixes that have no running ban.
// The lifts come last, so that a worker lets no one in while a ban replaces another.
func latestEnds(now time.Time, all []bans.Ban, prefixes []netip.Prefix) (changes []worker.BanChange) {
	longest := map[netip.Prefix]*bans.Ban{}
	for i := range all {
		if b := &all[i]; b.Running(now) && (longest[b.Prefix] == nil || b.Outlasts(longest[b.Prefix])) {
			longest[b.Prefix] = b
		}
	}
	for prefix, b := range longest {
		changes = append(changes, worker.BanChange{Prefix: prefix, Expires: bans.Rebase(now, b.Expires)})
	}
	for _, prefix := range prefixes {
		if longest[prefix] == nil {
			changes = append(changes, worker.BanChange{Prefix: prefix, Lifted: true})
		}
	}
	return changes
}

func listChanges(old, next []bans.BlockList) (_ *[]worker.List, sets ipc.FDs, _ error) {
	lists := make([]worker.List, len(next))
	for i, l := range next {
		lists[i] = worker.List{Typed: l.Typed, Was: slices.IndexFunc(old, func(o bans.BlockList) bool { return o.Set == l.Set })}
		if lists[i].Was < 0 {
			file, err := ipc.Seal(l.Set.AppendTo(nil))
			if err != nil {
				return nil, sets, err
			}
			sets = append(sets, file...)
		}
	}
	return &lists, sets, nil
}
