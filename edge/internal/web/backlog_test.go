package web

import (
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/rawio"
)

func TestOnlyALastingBacklogOfBothKindsIsBehind(t *testing.T) {
	// Each look is at a process that is full, has a burst, shares its core, or is quiet.
	seen := map[rune]struct {
		runnable uint64
		lag      time.Duration
	}{'F': {manyRunnable, longLag}, 'b': {100 * manyRunnable, longLag - 1}, 's': {manyRunnable - 1, time.Second}, '.': {}}
	for looks, want := range map[string]string{
		"FFFF":       "--++",
		"bbbb":       "----",
		"ssss":       "----",
		"F.F.F.F.":   "--------",
		"FF.FF":      "----+",
		"....FFF":    "------+",
		"FFFFFF.F":   "--++++-+",
		"FFFFF...FF": "--+++-----",
	} {
		b, got := new(backlog), ""
		for _, look := range looks {
			behind := b.add(seen[look].runnable, func() time.Duration {
				if seen[look].runnable < manyRunnable {
					t.Error("the lag was measured in a process with little to run")
				}
				return seen[look].lag
			})
			got += map[bool]string{false: "-", true: "+"}[behind]
		}
		if got != want {
			t.Errorf("%s gave %s, want %s", looks, got, want)
		}
	}
}

// Reading a metric that Go has renamed would panic.
func TestOneLookAtThisProcessIsNoBacklog(t *testing.T) {
	poller, err := rawio.NewPoller()
	check(t, err)
	defer poller.Close()
	if b := (backlog{poller: poller}); b.look() {
		t.Error("behind after one look")
	}
}
