// Package noderows measures the Hashiverse node beside the stock software.
package noderows

import "github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"

// All lists the rows in the order in which they run.
var All = []bench.Row{}
