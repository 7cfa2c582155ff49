package edge

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/store"
)

// A storm of bans costs one disk sync per interval.
const saveEvery = 200 * time.Millisecond

// saver keeps the store equal to the ban table.
type saver struct {
	store    *store.Store
	table    *bans.Table
	feed     *bans.Feed
	problems *problems
	// mu makes a caller wait for a batch that took its change before it could.
	mu sync.Mutex
}

func (s *saver) run(ctx context.Context) {
	every(ctx, saveEvery, func(time.Time) { _ = s.save() }) // A failure shows in status, and is retried.
}

// save returns nil once every change so far is on disk.
func (s *saver) save() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := s.feed.Take()
	err := s.store.SaveBans(time.Now(), s.table, changed)
	if err != nil {
		s.feed.Add(changed...)
		err = fmt.Errorf("bans cannot be saved, and would not survive a restart: %w", err)
	}
	s.problems.set("store", err)
	return err
}
