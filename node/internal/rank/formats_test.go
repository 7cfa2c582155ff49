package rank

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

func TestFormat1Opens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(nodetest.FormatsWritten))
		book := New(Settings{})
		if nodetest.ReadsWhole(t, "ranks", book.Sync); len(book.peers) != 2 {
			t.Errorf("%d peers", len(book.peers))
		}
	})
}
