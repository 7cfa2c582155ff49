package peer

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/pow"
)

// lookEvery is how often a miner looks for an identity from elsewhere.
const lookEvery = time.Second

// ObtainIdentity returns the identity at path, and mines one if there is none. Several
// processes may do so at once: the first file to appear ends every search, and
// is what they all return.
func ObtainIdentity(ctx context.Context, path string, searcher pow.Searcher, bits uint8, now time.Time) (*Identity, error) {
	if own, err := LoadIdentity(path, bits); !errors.Is(err, fs.ErrNotExist) {
		return own, err
	}
	mining, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		awaitFile(mining, path)
		stop()
	})
	mined, err := MineIdentity(mining, searcher, bits, now)
	stop()
	watcher.Wait()

	switch {
	case err == nil:
		if err := mined.Save(path); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	case ctx.Err() != nil:
		return nil, err
	}
	return LoadIdentity(path, bits)
}

// awaitFile returns once path exists or ctx ends.
func awaitFile(ctx context.Context, path string) {
	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if _, err := os.Stat(path); err == nil {
				return
			}
		}
	}
}
