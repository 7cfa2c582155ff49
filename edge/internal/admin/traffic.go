package admin

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/history"
)

const (
	// An attack is over after this long below the thresholds.
	calmAfter = 5 * time.Minute
	// trendSeconds is how far back the graphs of "top" go.
	trendSeconds = 300
)

// trendCounters make up each series: those of [history.Traffic], and the bans.
var trendCounters = [...][]string{{"admitted"}, {"requests"}, {"refused"}, {"dropped_packets", "over_budget"}, {"bans"}}

const refusedSeries, droppedSeries, bansSeries = 2, 3, 4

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
