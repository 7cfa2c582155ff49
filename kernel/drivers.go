package kernel

import (
	"time"

	"github.com/hv-edge/hv-edge/kernel/internal/mirror"
)

// driver is how one layer is opened and removed.
type driver struct {
	name    Layer
	open    func(Options) (mirror.Mirror, error)
	cleanup func(pinDir string) (removed []string, err error)
	// standsInFor is the layer that makes this one needless, unless it is asked for.
	standsInFor Layer
	// checkPause spaces out checks that are too costly for every upkeep.
	checkPause time.Duration
}

var drivers []driver
