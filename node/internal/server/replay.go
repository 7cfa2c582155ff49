package server

import (
	"encoding/binary"
	"errors"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// A ReplaySet makes each proof of work good for one request.
//
// Work is remembered for as long as its timestamp is acceptable. Nothing is
// ever forgotten without also refusing its timestamp from then on, so neither
// a full set nor a clock set back lets work through twice. The exception is a
// clock set so far back that the whole window would be refused.

// Why Admit refuses work. Only errReplayed is the caller's fault.
var (
	errReplayed      = errors.New("work was already used")
	errClock         = errors.New("timestamp is too far from this server's clock")
	errReplaySetFull = errors.New("too many recent requests to remember")
)

const (
	// Work is grouped, and forgotten, by slots of its timestamp.
	slotWidth = 10 * time.Second
	// A full set never forgets the last minute, where honest callers are.
	protectedAge = time.Minute
)

type (
	slot        int64
	fingerprint uint64
)

func slotOf(t wire.Millis) slot { return slot(int64(t) / slotWidth.Milliseconds()) }

// ReplayConfig describes a ReplaySet.
type ReplayConfig struct {
	Path     string        // of the journal; empty keeps the set in memory
	Drift    time.Duration // how far a timestamp may be from now
	Capacity int
	Logger   *slog.Logger
}

// ReplaySet remembers used work. It is safe for concurrent use.
type ReplaySet struct {
	config ReplayConfig

	mu        sync.Mutex
	slots     map[slot]map[fingerprint]struct{}
	size      int
	forgotten slot // this slot and all before it are refused
	swept     slot // where the window began at the last sweep
	journal   journal
}

// OpenReplaySet returns the set, with all that its journal remembers.
func OpenReplaySet(config ReplayConfig) (*ReplaySet, error) {
	s := &ReplaySet{config: config, slots: map[slot]map[fingerprint]struct{}{}, forgotten: math.MinInt64}
	if config.Path == "" {
		return s, nil
	}
	if err := s.load(); err != nil {
		return nil, err
	}
	return s, nil
}

// Admit uses up the work with that hash and timestamp, or says why it cannot.
// A full set makes room by narrowing the window from its old end.
func (s *ReplaySet) Admit(work wire.Hash, stamped wire.Millis, now time.Time) error {
	present := wire.MillisOf(now)
	earliest := present.Add(-s.config.Drift)
	if stamped < earliest || stamped > present.Add(s.config.Drift) {
		return errClock
	}
	// The hash begins with the zeros that were searched for; its end is random.
	at, mark := slotOf(stamped), fingerprint(binary.BigEndian.Uint64(work[24:]))

	s.mu.Lock()
	defer s.mu.Unlock()
	if _, seen := s.slots[at][mark]; seen {
		return errReplayed
	}
	if last := slotOf(present.Add(s.config.Drift)); s.forgotten > last {
		// Refusing everyone until the clock is back where it was could take years.
		s.rewind(slotOf(earliest), last)
	}
	s.sweep(slotOf(earliest))
	if at <= s.forgotten {
		return errClock
	}
	if !s.makeRoom(min(at, slotOf(present.Add(-protectedAge)))) {
		return errReplaySetFull
	}
	s.remember(at, mark)
	s.record(at, mark, now)
	return nil
}

func (s *ReplaySet) remember(at slot, mark fingerprint) {
	if s.slots[at] == nil {
		s.slots[at] = map[fingerprint]struct{}{}
	}
	s.size -= len(s.slots[at])
	s.slots[at][mark] = struct{}{}
	s.size += len(s.slots[at])
}

func (s *ReplaySet) forget(at slot) {
	s.size -= len(s.slots[at])
	delete(s.slots, at)
	s.forgotten = max(s.forgotten, at)
}

// rewind opens the window from first to last, and drops what lies beyond it.
func (s *ReplaySet) rewind(first, last slot) {
	for at := range s.slots {
		if at > last {
			s.forget(at)
		}
	}
	s.forgotten = first - 1
	s.journal.drop()
}

// sweep forgets the slots that have left the window.
func (s *ReplaySet) sweep(first slot) {
	if first == s.swept {
		return
	}
	s.swept = first
	for at := range s.slots {
		if at < first {
			s.forget(at)
		}
	}
}

// makeRoom forgets slots older than keep, oldest first, until one more entry fits.
func (s *ReplaySet) makeRoom(keep slot) bool {
	for s.size >= s.config.Capacity {
		oldest := slices.Min(slices.Collect(maps.Keys(s.slots)))
		if oldest >= keep {
			return false
		}
		s.forget(oldest)
	}
	return true
}
