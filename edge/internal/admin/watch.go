package admin

import (
	"context"
	"fmt"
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
	// An attack is over after this long below the thresholds.
	calmAfter = 5 * time.Minute
	// trendSeconds is how far back the graphs of "top" go.
	trendSeconds = 300
	// alertMemory is how far back a start looks for an alert that has not been called off.
	alertMemory = 48 * time.Hour
)

// trendCounters make up each series: those of [history.Traffic], and the bans.
var trendCounters = [...][]string{{"admitted"}, {"requests"}, {"refused"}, {"dropped_packets", "over_budget"}, {"bans"}}

const refusedSeries, droppedSeries, bansSeries = 2, 3, 4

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

// addSecond records the traffic since the last totals.
func (a *Admin) addSecond(now time.Time, totals map[string]uint64) {
	s := &a.seen
	s.mu.Lock()
	defer s.mu.Unlock()
	var second, minute [len(trendCounters)]uint64
	for i, names := range trendCounters {
		for _, name := range names {
			// XDP's totals carry on from an earlier run.
			if before, ok := s.totals[name]; ok {
				second[i] += totals[name] - min(totals[name], before)
			}
		}
		s.trend[i] = append(s.trend[i][max(0, len(s.trend[i])-trendSeconds+1):], second[i])
		for _, n := range s.trend[i][max(0, len(s.trend[i])-60):] {
			minute[i] += n
		}
		if i < len(history.Traffic) {
			a.history.Count(now, netip.Prefix{}, "traffic", history.Traffic[i], second[i])
		}
	}
	s.totals = totals
	settings := a.recording.Load()
	if settings == nil {
		return
	}
	banned, turnedAway := minute[bansSeries], minute[refusedSeries]+minute[droppedSeries]
	s.attackBans, s.attackRefusals = s.attackBans+second[bansSeries], s.attackRefusals+second[refusedSeries]+second[droppedSeries]
	reaches := func(count uint64, threshold int) bool { return threshold > 0 && count >= uint64(threshold) }
	switch heavy := reaches(banned, settings.AttackBans) || reaches(turnedAway, settings.AttackRefusals); {
	case heavy && s.attackSince.IsZero():
		s.attackSince, s.attackLast, s.attackBans, s.attackRefusals = now, now, banned, turnedAway
		a.announce(now, "attack", fmt.Sprintf("within a minute, bans: %d; refusals and dropped packets: %d", banned, turnedAway))
	case heavy:
		s.attackLast = now
	case s.attackRecalled && now.Sub(s.attackLast) >= calmAfter:
		a.announce(now, "calm", "the attack that began before the last start is over")
		s.attackSince, s.attackRecalled = time.Time{}, false
	case !s.attackSince.IsZero() && now.Sub(s.attackLast) >= calmAfter:
		a.announce(now, "calm", fmt.Sprintf("the attack lasted about %d min; bans: %d; refusals and dropped packets: %d",
			max(1, s.attackLast.Sub(s.attackSince)/time.Minute), s.attackBans, s.attackRefusals))
		s.attackSince = time.Time{}
	}
}

func (s *seen) series() (all []control.Series) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, name := range append(slices.Clone(history.Traffic), "bans") {
		line := control.Series{Name: name, Values: slices.Clone(s.trend[i])}
		for _, n := range line.Values {
			line.Total += n
		}
		all = append(all, line)
	}
	return all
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
