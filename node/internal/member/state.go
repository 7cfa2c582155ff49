package member

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/hv-edge/hv-edge/node/internal/repair"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const replayCapacity = 1 << 20

// StateConfig says where a node keeps its state.
type StateConfig struct {
	Rules  wire.Rules
	Dir    string // which exists
	Quota  int64  // bytes; 0 for the default
	Logger *slog.Logger
	// Volatile is for simulations: nothing is synced, and spent work is kept in memory.
	Volatile bool
}

// State is a node's files. It needs no identity, so that a fault in it shows at
// start-up and not after mining.
type State struct {
	Store   *store.Store
	Locator *repair.Locator
	replay  *server.ReplaySet
}

// OpenState opens the files. The store's lock guards the others.
func OpenState(config StateConfig) (_ *State, err error) {
	s := new(State)
	s.Store, err = store.Open(store.Config{Path: filepath.Join(config.Dir, "store.db"), Quota: cmp.Or(config.Quota, DefaultQuota), NoSync: config.Volatile})
	if err != nil {
		return nil, fmt.Errorf("post store: %w", err)
	}
	s.Locator = repair.NewLocator(s.Store, config.Logger)
	spent := server.ReplayConfig{Drift: config.Rules.ClockDrift, Capacity: replayCapacity, Logger: config.Logger}
	if !config.Volatile {
		spent.Path = filepath.Join(config.Dir, "replay")
	}
	if s.replay, err = server.OpenReplaySet(spent); err != nil {
		return nil, errors.Join(fmt.Errorf("replay journal: %w", err), s.Store.Close())
	}
	return s, nil
}

// Close closes the files.
func (s *State) Close() error { return errors.Join(s.replay.Close(), s.Store.Close()) }
