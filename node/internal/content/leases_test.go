package content

import (
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestLeasesAreBoundedAndAFloodShutsNoOneOut(t *testing.T) {
	l, now := leases{lifetime: time.Minute, each: 1}, time.Now()
	for i := range maxLeased + 100 {
		location := wire.Hash{byte(i), byte(i >> 8)}
		l.put(location, wire.Hash{}, now, nil)
		if ok := l.holds(location, wire.Hash{}, now); !ok || len(l.held) > maxLeased {
			t.Fatalf("lease %d: got %v, with %d held", i, ok, len(l.held))
		}
	}
	if l.sweep(now.Add(2 * time.Minute)); len(l.held) != 0 {
		t.Errorf("%d locations outlived their leases", len(l.held))
	}
}
