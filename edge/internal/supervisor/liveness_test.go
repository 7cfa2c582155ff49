package supervisor

import (
	"errors"
	"testing"
	"time"
)

func TestOnlyAWorkerThatHangsIsEndedEarly(t *testing.T) {
	busy := func(n int) time.Duration { return time.Duration(n) * tick }
	for name, c := range map[string]struct {
		signs func(tick int) signs
		ticks int
		cause error
	}{
		"stopped":            {func(int) signs { return signs{idle: true} }, hungTicks, errSilent},
		"spinning in a lock": {func(n int) signs { return signs{prompt: true, progress: 7, spent: busy(n)} }, hungTicks, errSpinning},
		"spinning on half a core": {
			func(n int) signs { return signs{prompt: true, progress: 7, spent: busy(n) / 2} }, 9, errSpinning,
		},
		"behind with its work": {func(n int) signs { return signs{spent: busy(n)} }, busyTicks, errSilent},
		"prompt now and then":  {func(n int) signs { return signs{prompt: n%4 != 0, spent: 8 * busy(n)} }, busyTicks, errSilent},
		"in a queue for a lock": {
			func(n int) signs { return signs{prompt: true, progress: uint64(n / 3), spent: 8 * busy(n)} }, busyTicks, errSilent,
		},
		"starved while it holds a lock": {func(n int) signs { return signs{prompt: true, spent: busy(n) / 50} }, busyTicks, errSilent},
	} {
		s := silence{mayHold: 400 * time.Millisecond}
		var err error
		for err == nil {
			err = s.add(c.signs(s.ticks))
		}
		if s.ticks != c.ticks || !errors.Is(err, c.cause) {
			t.Errorf("%s: %v after %d ticks", name, err, s.ticks)
		}
	}
}
