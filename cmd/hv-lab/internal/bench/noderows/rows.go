// Package noderows measures the Hashiverse node beside the stock software.
package noderows

import "github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"

const stock = "stock Hashiverse"

// All lists the rows in the order in which they run.
var All = []bench.Row{
	{Name: "work", Run: measureWork},
	{Name: "reads", Run: measureReads},
}
