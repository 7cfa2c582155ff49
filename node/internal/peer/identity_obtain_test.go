package peer

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/pow"
)

func TestRivalMinersEndWithOneIdentity(t *testing.T) {
	path := filepath.Join(t.TempDir(), "identity")
	var got [8]*Identity
	var errs [len(got)]error
	var miners sync.WaitGroup
	for i := range got {
		miners.Go(func() { got[i], errs[i] = ObtainIdentity(t.Context(), path, pow.Searcher{}, 10, time.Now()) })
	}
	miners.Wait()
	nodetest.Must(t, errors.Join(errs[:]...))
	stored, err := LoadIdentity(path, 10)
	nodetest.Must(t, err)
	for _, own := range got {
		if own.ID != stored.ID {
			t.Errorf("a miner has %v, and the file %v", own.ID, stored.ID)
		}
	}
}

// whileMining calls act once a search for 32 bits is under way, and returns its outcome.
func whileMining(ctx context.Context, path string, act func()) (own *Identity, err error) {
	var tries atomic.Uint64
	var miner sync.WaitGroup
	miner.Go(func() { own, err = ObtainIdentity(ctx, path, pow.Searcher{Tries: &tries}, 32, time.Now()) })
	for tries.Load() == 0 {
		time.Sleep(time.Millisecond)
	}
	act()
	miner.Wait()
	return own, err
}

func TestMinerTakesUpAnIdentityThatAppears(t *testing.T) {
	stock, err := os.ReadFile(nodetest.Testdata(t, "stock/throwaway-identity.bin"))
	nodetest.Must(t, err)
	offered, err := ParseStockIdentity(stock, 32)
	nodetest.Must(t, err)
	path := filepath.Join(t.TempDir(), "identity")
	own, err := whileMining(t.Context(), path, func() { nodetest.Must(t, offered.Save(path)) })
	nodetest.Must(t, err)
	if own.ID != offered.ID {
		t.Errorf("got %v, want %v", own.ID, offered.ID)
	}
}

func TestStoppedMinerLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	_, err := whileMining(ctx, filepath.Join(dir, "identity"), cancel)
	if files, _ := os.ReadDir(dir); !errors.Is(err, context.Canceled) || len(files) != 0 {
		t.Errorf("got %v, and the files %v", err, files)
	}
}
