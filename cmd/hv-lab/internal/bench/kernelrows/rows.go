// Package kernelrows measures what happens in the kernel: dropping packets, and bringing bans into force.
package kernelrows

import "github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"

// All lists the rows in the order in which they run.
var All = []bench.Row{
	{Name: "xdp", Run: measureXDP},
	{Name: "maps", Run: measureMaps},
	{Name: "offence", Run: measureBanLatency},
	{Name: "logs", Run: measureLogs},
	{Name: "million", Run: loadMillion},
}

const (
	ours    = "hv-edge"
	million = 1_000_000
)
