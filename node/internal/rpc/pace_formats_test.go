package rpc

import (
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

func TestFormat1Opens(t *testing.T) {
	nodetest.ReadsWhole(t, "pace", func(dir string) error { return NewStockPacer(dir).accounts.Update(func(*accounts) {}) })
}
