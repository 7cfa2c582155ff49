package server

import (
	"encoding/binary"
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const drift = 5 * time.Minute

var now = time.UnixMilli(1_800_000_000_000)

func open(t *testing.T, path string, capacity int) *ReplaySet {
	set, err := OpenReplaySet(ReplayConfig{Path: path, Drift: drift, Capacity: capacity, Logger: slog.New(slog.DiscardHandler)})
	nodetest.Must(t, err)
	t.Cleanup(func() { nodetest.Must(t, set.Close()) })
	return set
}

func work(n int) (hash wire.Hash) {
	binary.BigEndian.PutUint64(hash[24:], uint64(n))
	return hash
}

// expectAdmit offers work n, with its stamp and the clock given relative to now.
func expectAdmit(t *testing.T, set *ReplaySet, n int, stamped, clock time.Duration, want error) {
	t.Helper()
	if got := set.Admit(work(n), wire.MillisOf(now.Add(stamped)), now.Add(clock)); !errors.Is(got, want) {
		t.Fatalf("work %d stamped %v at %v: got %v, want %v", n, stamped, clock, got, want)
	}
}

func TestWindow(t *testing.T) {
	set := open(t, "", 100)
	expectAdmit(t, set, 1, -drift-time.Millisecond, 0, errClock)
	expectAdmit(t, set, 1, drift+time.Millisecond, 0, errClock)
	expectAdmit(t, set, 1, -drift, 0, nil)
	expectAdmit(t, set, 2, drift, 0, nil)
	expectAdmit(t, set, 2, drift, 2*drift, errReplayed)
	expectAdmit(t, set, 4, 2*drift, 2*drift, nil)
	expectAdmit(t, set, 1, -drift, 0, errClock) // the clock was set back
	for _, extreme := range []wire.Millis{math.MinInt64, math.MaxInt64} {
		if err := set.Admit(work(3), extreme, now); !errors.Is(err, errClock) {
			t.Errorf("time %d: got %v", extreme, err)
		}
	}
}

func TestAClockThatWasAYearAheadLeavesNoOneRefused(t *testing.T) {
	const year = 365 * 24 * time.Hour
	path := filepath.Join(t.TempDir(), "replay")
	set := open(t, path, 2)
	expectAdmit(t, set, 1, year, year, nil)
	expectAdmit(t, set, 2, year+time.Hour, year+time.Hour, nil)
	expectAdmit(t, set, 3, 0, 0, nil)
	expectAdmit(t, set, 4, 0, 0, nil)
	expectAdmit(t, open(t, path, 2), 3, 0, 0, errReplayed)
}

func TestFullSetNarrowsItsWindowThenRefuses(t *testing.T) {
	set := open(t, "", 2)
	expectAdmit(t, set, 1, -4*time.Minute, 0, nil)
	expectAdmit(t, set, 2, 0, 0, nil)
	expectAdmit(t, set, 3, 0, 0, nil)
	expectAdmit(t, set, 1, -4*time.Minute, 0, errClock)
	expectAdmit(t, set, 4, 0, 0, errReplaySetFull)
	expectAdmit(t, set, 2, 0, 0, errReplayed)
	expectAdmit(t, set, 4, 2*time.Minute, 2*time.Minute, nil)
}

func TestTornJournal(t *testing.T) {
	path := filepath.Join(t.TempDir(), "replay")
	set := open(t, path, 100)
	expectAdmit(t, set, 1, 0, 0, nil)
	expectAdmit(t, set, 2, 0, 0, nil)
	nodetest.Must(t, os.Truncate(path, firstEntry+entrySize+5))
	expectAdmit(t, open(t, path, 100), 3, 0, 0, nil)

	set = open(t, path, 100)
	expectAdmit(t, set, 1, 0, 0, errReplayed)
	expectAdmit(t, set, 3, 0, 0, errReplayed)
}

func TestFailingDiskKeepsServingAndCatchesUp(t *testing.T) {
	path := filepath.Join(t.TempDir(), "replay")
	set := open(t, path, 100)
	nodetest.Must(t, set.journal.file.Close())
	expectAdmit(t, set, 1, 0, 0, nil)
	expectAdmit(t, set, 1, 0, 0, errReplayed)
	expectAdmit(t, set, 2, 0, retryAfter, nil)
	expectAdmit(t, open(t, path, 100), 1, 0, retryAfter, errReplayed)
}

// Through overflow, journal rewrites and restarts without Close, no work is
// admitted twice, and the journal stays bounded.
func TestNothingIsAdmittedTwice(t *testing.T) {
	const capacity = 500
	path := filepath.Join(t.TempDir(), "replay")
	set, random, clock := open(t, path, capacity), nodetest.NewRandom(), now
	var used []wire.Millis
	for step := range 40_000 {
		clock = clock.Add(time.Duration(random.IntN(1000)) * time.Millisecond)
		if step%1500 == 0 {
			set = open(t, path, capacity)
		}
		stamped := wire.MillisOf(clock).Add(time.Duration(random.Int64N(int64(2*drift))) - drift)
		if set.Admit(work(len(used)), stamped, clock) == nil {
			used = append(used, stamped)
		}
		if n := len(used) - 1 - random.IntN(min(len(used), 800)); set.Admit(work(n), used[n], clock) == nil {
			t.Fatalf("step %d: work %d was admitted twice", step, n)
		}
	}
	info, err := os.Stat(path)
	nodetest.Must(t, err)
	if len(used) < 3*slack || set.size > capacity || info.Size() > firstEntry+entrySize*(2*capacity+slack) {
		t.Errorf("%d admitted, %d held, journal of %d bytes", len(used), set.size, info.Size())
	}
}

func FuzzJournal(f *testing.F) {
	f.Add([]byte{})
	f.Add(appendEntry(make([]byte, 8), slotOf(wire.MillisOf(now)), 7))
	path := filepath.Join(f.TempDir(), "replay")
	f.Fuzz(func(t *testing.T, body []byte) {
		nodetest.Must(t, os.WriteFile(path, append(journalFormat.Header(), body...), 0o600))
		set, err := OpenReplaySet(ReplayConfig{Path: path, Drift: drift, Capacity: 4, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			return
		}
		defer set.Close()
		if set.Admit(work(1), wire.MillisOf(now), now) == nil {
			expectAdmit(t, set, 1, 0, 0, errReplayed)
		}
	})
}
