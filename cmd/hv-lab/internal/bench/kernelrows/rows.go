// Package kernelrows measures what happens in the kernel: dropping packets, and bringing bans into force.
package kernelrows

import "github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"

// All lists the rows in the order in which they run.
var All = []bench.Row{}
