package store

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

func TestAStepOfTheClockLeavesEntriesTheirTime(t *testing.T) {
	const year = 365 * 24 * time.Hour
	// A start comes after some uptime, with the wall clock that far from now.
	type start struct {
		boot         string
		uptime, wall time.Duration
		wantLeft     time.Duration
	}
	for name, starts := range map[string][]start{
		"no step":                 {{"a", time.Minute, time.Minute, 59 * time.Minute}},
		"forward":                 {{"a", time.Minute, year, 59 * time.Minute}},
		"back":                    {{"a", time.Minute, -year, 59 * time.Minute}},
		"forward, then a reboot":  {{"a", 0, year, time.Hour}, {"b", 0, year + time.Minute, 59 * time.Minute}},
		"a day switched off":      {{"b", 0, 24 * time.Hour, -23 * time.Hour}},
		"a boot with a lost date": {{"b", 0, -year, time.Hour}, {"b", time.Minute, 5 * time.Minute, 59 * time.Minute}},
	} {
		path := filepath.Join(t.TempDir(), "bans.db")
		s, _, err := Open(path, now, Boot{"a", now})
		check(t, err)
		check(t, s.SaveAllowed(now, []bans.AllowEntry{bans.AllowByHand(prefix("192.0.2.1/32"), now.Add(time.Hour))}, nil))
		check(t, s.Close())
		for i, start := range starts {
			date := now.Add(start.wall)
			s, got, err := Open(path, date, Boot{start.boot, date.Add(-start.uptime)})
			check(t, err)
			_, err = s.NoteStep(date)
			check(t, err)
			check(t, s.Close())
			if left := got.Allowed[0].Expires.Sub(date); left != start.wantLeft {
				t.Errorf("%s, start %d: %v left, want %v", name, i, left, start.wantLeft)
			}
		}
	}
}
