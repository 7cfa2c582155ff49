package admin

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/history"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
	"github.com/hv-edge/hv-edge/edge/internal/notify"
)

const (
	watchEvery = 2 * time.Second
	// A change in health counts once it has been seen this often in a row.
	healthLooks = 3
	// alertMemory is how far back a start looks for an alert that has not been called off.
	alertMemory = 48 * time.Hour
)

// seen is the state in which the edge was last seen, so that changes can be recorded.
type seen struct {
	mu      sync.Mutex
	mode    string
	lists   []*lists.List
	repairs map[string]uint64

	// scarce is all that has been since scarceSince. crowdAt is when the crowd was last recorded.
	scarce               []string
	scarceSince, crowdAt time.Time

	degraded bool
	// otherLooks counts the latest looks that disagree with degraded.
	otherLooks int
	// leftDegraded means that the last word on health, by an earlier run, was that.
	leftDegraded bool

	totals map[string]uint64
	trend  [len(trendCounters)][]uint64
	// attackSince is zero while there is none. The sums are those since a minute before it began.
	attackSince, attackLast    time.Time
	attackBans, attackRefusals uint64
	// attackRecalled means that it began before this run, so its length and sums are not known.
	attackRecalled bool
}

func (a *Admin) announce(now time.Time, event, reason string) {
	reason = bans.CleanReason(reason)
	a.note(now, event, "", "%s", reason)
	a.notifier.Add(notify.Event{Time: date(now, now), Event: event, Reason: reason})
}

// recallAlerts has this run announce the end of an attack or a fault that an earlier one announced.
func (a *Admin) recallAlerts(ctx context.Context, now time.Time) {
	var attack, health control.Record
	query := history.Query{Since: now.Add(-alertMemory), Until: now, Events: []string{"attack", "calm", "degraded", "recovered"}}
	// The status tells of a history that cannot be read.
	_ = a.history.Read(ctx, query, func(r control.Record) error {
		if r.Event == "attack" || r.Event == "calm" {
			attack = r
		} else {
			health = r
		}
		return nil
	})
	s := &a.seen
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leftDegraded = health.Event == "degraded" && !s.degraded; attack.Event == "attack" && s.attackSince.IsZero() {
		s.attackSince, s.attackLast, s.attackRecalled = attack.Time, now, true
	}
}

// watch records the changes that no command has made.
func (a *Admin) watch(now time.Time) {
	status, s := a.Status(), &a.seen
	s.mu.Lock()
	defer s.mu.Unlock()
	if mode := a.Guard.Mode().String(); mode != s.mode {
		s.mode = mode
		a.note(now, "mode", "", "%s", mode)
	}
	repairs := map[string]uint64{}
	for _, l := range status.Layers {
		if repairs[l.Name] = l.Repairs; l.Repairs > s.repairs[l.Name] {
			a.history.Count(now, netip.Prefix{}, "repaired", l.Name, l.Repairs-s.repairs[l.Name])
		}
	}
	s.repairs = repairs
	a.noteLists(now)
	a.notePressure(now, status.Pressure)
	// The webhook need not hear that it cannot be reached.
	a.noteHealth(now, slices.DeleteFunc(status.Problems, func(p string) bool { return strings.HasPrefix(p, notify.Failure) }))
}

// noteLists records the lists that have a source. A command records the others.
func (a *Admin) noteLists(now time.Time) {
	current := a.Catalog.Lists()
	for _, l := range current {
		if l.Source() != "" || l.Configured {
			i := slices.IndexFunc(a.seen.lists, func(old *lists.List) bool { return old.Name == l.Name })
			if i < 0 && l.Configured || i >= 0 && !a.seen.lists[i].Updated.Equal(l.Updated) {
				a.note(now, "list", "", "read the %s list %s; entries: %d", l.Kind, l.Name, l.Set.Len())
			}
		}
	}
	for _, old := range a.seen.lists {
		if old.Configured && !slices.ContainsFunc(current, func(l *lists.List) bool { return l.Name == old.Name }) {
			a.note(now, "list", "", "removed the %s list %s", old.Kind, old.Name)
		}
	}
	a.seen.lists = current
}

func (a *Admin) noteHealth(now time.Time, problems []string) {
	s := &a.seen
	if s.otherLooks++; s.degraded == (len(problems) > 0) && !s.leftDegraded {
		s.otherLooks = 0
	}
	if s.otherLooks < healthLooks {
		return
	}
	if s.degraded, s.leftDegraded, s.otherLooks = len(problems) > 0, false, 0; s.degraded {
		a.announce(now, "degraded", strings.Join(problems, "; "))
	} else {
		a.announce(now, "recovered", "healthy again")
	}
}
