package server

import (
	"errors"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

func TestFormat1Opens(t *testing.T) {
	set := open(t, nodetest.Stored(t, 1, "replay"), 100)
	err := set.Admit(work(0x22ec68990c3aa572), 0x0ab7f134*10_000, nodetest.FormatsWritten)
	if set.size != 16 || !errors.Is(err, errReplayed) {
		t.Errorf("%d entries, and the first again: %v", set.size, err)
	}
}
