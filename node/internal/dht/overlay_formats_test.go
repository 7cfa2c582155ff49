package dht

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/store"
)

func TestTheSnapshotInAStoreOfFormat1IsRestored(t *testing.T) {
	s, err := store.Open(store.Config{Path: nodetest.Stored(t, 1, "store.db.gz")})
	nodetest.Must(t, err)
	defer s.Close()
	saved, err := s.Peers()
	nodetest.Must(t, err)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(nodetest.FormatsWritten))
		o := newOverlay(t)
		nodetest.Must(t, o.Restore(saved))
		if peers := o.Table.Entries(); len(peers) != 1 || peers[0].Address != "127.0.0.1:8444" {
			t.Errorf("got %+v", peers)
		}
	})
}
