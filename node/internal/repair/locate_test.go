package repair

import (
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/store"
)

func TestATimelineIsTriedAgainIfTheStoreFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(nodetest.FormatsWritten))
		config := store.Config{Path: nodetest.Stored(t, 1, "store.db.gz"), Quota: 1 << 20}
		s, err := store.Open(config)
		nodetest.Must(t, err)
		c, tag := NewLocator(s, slog.New(slog.DiscardHandler)), bucket.HashtagID("fixture")
		nodetest.Must(t, errors.Join(c.Scan(t.Context()), s.Close()))
		if c.Try(tag); c.Unlocated() != 2 {
			t.Fatalf("%d buckets are left with the store closed", c.Unlocated())
		}
		c.store, err = store.Open(config)
		nodetest.Must(t, err)
		defer c.store.Close()
		if c.Try(tag); c.Unlocated() != 0 {
			t.Errorf("%d buckets are left", c.Unlocated())
		}
	})
}
