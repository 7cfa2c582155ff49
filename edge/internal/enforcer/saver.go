package enforcer

import (
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/store"
)

const (
	// A burst of bans costs one disk sync per interval.
	saveEvery = 250 * time.Millisecond
	// After a failure, such as a full disk, the backlog is retried seldom and in pieces.
	retryEvery = 2 * time.Second
	retryPiece = 2000
)

// saver keeps the store equal to the ban table.
type saver struct {
	store    *store.Store
	table    *bans.Table
	feed     *bans.Feed
	problems *events.Problems
	// mu makes a caller wait for a batch that took its change before it could.
	mu sync.Mutex
	// failedAt is zero unless changes are left over from a failure.
	failedAt time.Time
}

// tick is due once in each saveEvery.
func (s *saver) tick(now time.Time, log *slog.Logger) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.failedAt) >= retryEvery {
		_ = s.saveAll() // A failure shows in status, and is retried.
	}
	// A failure is retried, and any other write records the step too.
	if step, _ := s.store.NoteStep(now); step != 0 {
		log.Warn("the clock was stepped; bans keep the time that they had left", "by", step.Round(time.Second))
	}
}

// save returns nil once the changes to these prefixes, or with none every change, are on disk.
func (s *saver) save(prefixes ...netip.Prefix) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A backlog that does not fit must not hold up a change that does.
	if !s.failedAt.IsZero() && len(prefixes) > 0 {
		return unsaved(s.store.SaveBans(time.Now(), s.table, prefixes))
	}
	return s.saveAll()
}

func (s *saver) saveAll() (err error) {
	left := s.feed.Take()
	err = unsaved(s.store.Keep())
	for len(left) > 0 && err == nil {
		n := len(left)
		if !s.failedAt.IsZero() {
			n = min(n, retryPiece)
		}
		if err = unsaved(s.store.SaveBans(time.Now(), s.table, left[:n])); err == nil {
			left = left[n:]
		}
	}
	if s.failedAt = (time.Time{}); err != nil {
		s.feed.Add(left...)
		s.failedAt = time.Now()
	}
	s.problems.Set("store", err)
	return err
}

func unsaved(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("changes to the ban table are in force but not saved, and would not survive a restart: %w", err)
}

// SaveSoon has the bans on these prefixes stored again, with the next batch.
func (e *Enforcer) SaveSoon(prefixes []netip.Prefix) { e.saver.feed.Add(prefixes...) }

// CompactStore leaves no trace in the store's file of what has been removed from it.
func (e *Enforcer) CompactStore() error { return e.store.Compact() }

// Save returns nil once the whole table is on disk.
func (e *Enforcer) Save() error { return e.saver.save() }
