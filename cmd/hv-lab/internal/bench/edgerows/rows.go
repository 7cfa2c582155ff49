// Package edgerows measures the guard: admitting, serving, proxying, and all of these under attack.
package edgerows

import "github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"

// All lists the rows in the order in which they run.
var All = []bench.Row{
	{Name: "admit", Run: admit},
	{Name: "tls", Run: serveTLS},
	{Name: "messages", Run: messages},
	{Name: "proxy", Run: proxy},
	{Name: "sites", Run: manySites},
	{Name: "attack", Run: attack},
	{Name: "crowd", Run: crowds},
	{Name: "memory", Run: memory},
	{Name: "service", Run: guardService},
	{Name: "idle", Run: holdIdle},
}
