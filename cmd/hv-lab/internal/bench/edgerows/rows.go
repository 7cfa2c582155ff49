// Package edgerows measures the guard: admitting, serving, proxying, and all of these under attack.
package edgerows

import "github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"

// All lists the rows in the order in which they run.
var All = []bench.Row{
	{Name: "admit", Run: admit},
	{Name: "tls", Run: serveTLS},
	{Name: "messages", Run: messages},
	{Name: "proxy", Run: proxyHTTP1},
	{Name: "http2", Run: proxyHTTP2},
	{Name: "http3", Run: proxyHTTP3},
	{Name: "bulk", Run: proxyBulk},
	{Name: "handshakes", Run: handshakes},
	{Name: "cores", Run: twoCores},
	{Name: "sites", Run: manySites},
	{Name: "attack", Run: attack},
	{Name: "crowd", Run: crowds},
	{Name: "botnet", Run: botnet},
	{Name: "memory", Run: memory},
	{Name: "sources", Run: manySources},
	{Name: "service", Run: guardService},
	{Name: "idle", Run: holdIdle},
}
