package admin

import (
	"fmt"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/history"
	"github.com/hv-edge/hv-edge/edge/internal/notify"
)

// announced runs each second for an hour, and returns what was announced at which.
func announced(t *testing.T, each func(a *Admin, now time.Time, second int)) (got string) {
	a, start := new(Admin), time.Now().Truncate(time.Second)
	a.history.Open(t.TempDir())
	a.history.SetRetention(history.Retention{For: time.Hour, Bytes: 1 << 20})
	a.notifier = notify.New("")
	a.recording.Store(&Recording{AttackBans: 10, AttackRefusals: 6000})
	for second := range 3600 {
		each(a, start.Add(time.Duration(second)*time.Second), second)
	}
	if err := a.history.Read(t.Context(), history.Query{}, func(r control.Record) error {
		got += fmt.Sprintln(r.Time.Sub(start).Seconds(), r.Event, r.Reason)
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return got
}

func TestAnAttackIsAnnouncedOnceAndBackgroundNoiseNever(t *testing.T) {
	dropped := uint64(1e9)
	got := announced(t, func(a *Admin, now time.Time, second int) {
		// Two bursts with a short pause are one attack.
		if dropped += 50; second == 100 || second == 300 {
			dropped += 10_000
		}
		a.addSecond(now, map[string]uint64{"dropped_packets": dropped, "bans": uint64(second / 10)})
	})
	if want := `100 attack within a minute, bans: 6; refusals and dropped packets: 13000
659 calm the attack lasted about 4 min; bans: 61; refusals and dropped packets: 50950
`; got != want {
		t.Error(got)
	}
}

func TestOnlyALastingChangeInHealthIsAnnounced(t *testing.T) {
	got := announced(t, func(a *Admin, now time.Time, look int) {
		if look == 5 || look == 6 || look >= 100 && look < 200 && look != 150 {
			a.noteHealth(now, []string{"the disk is full"})
		} else {
			a.noteHealth(now, nil)
		}
	})
	if got != "102 degraded the disk is full\n202 recovered healthy again\n" {
		t.Error(got)
	}
}

func TestAlertsOfAnEarlierRunAreCalledOff(t *testing.T) {
	got := announced(t, func(a *Admin, now time.Time, second int) {
		switch second {
		case 0:
			a.announce(now, "attack", "earlier")
			a.announce(now, "degraded", "earlier")
		case 1:
			a.recallAlerts(t.Context(), now)
		default:
			a.noteHealth(now, nil)
			a.addSecond(now, nil)
		}
	})
	if got != "0 attack earlier\n0 degraded earlier\n4 recovered healthy again\n301 calm the attack that began before the last start is over\n" {
		t.Error(got)
	}
}
