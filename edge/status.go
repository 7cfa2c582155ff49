package edge

import (
	"fmt"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

// Status reports the edge's health, layers, tables and rates.
func (e *Edge) Status() control.Status {
	now, host, usage, layers := time.Now(), e.limits.Host(), e.guard.Usage(), e.mirror.layers()
	datagrams := e.datagrams.Usage()
	watched, _ := e.watcher.Usage()
	s := control.Status{
		Problems: append([]string{}, e.problems.list()...), Notes: append([]string{}, *e.notes.Load()...),
		EnforcedBy: e.enforcedBy(layers), Mode: e.mode(now), Since: date(now, e.started),
		Listen: e.Addrs(), HTTP3: e.front.HTTP3, Watched: append([]uint16{}, e.config.Watch.Ports...),
		Certificate: e.certificate(), Share: e.sharing.status(),
		Scope: "ports", Ports: append([]uint16{}, e.mirror.scope.Ports...),
		Bans: map[string]int{},
		Tables: map[string]control.Fill{
			"connections":           {Used: usage.Connections, Limit: host.Connections},
			"sources":               {Used: usage.Sources, Limit: host.Sources},
			"subnets_ipv4":          {Used: usage.Subnets4, Limit: host.Sources},
			"subnets_ipv6":          {Used: usage.Subnets6, Limit: host.Sources},
			"datagram_sources_ipv4": {Used: datagrams.Sources4, Limit: host.DatagramSources4},
			"datagram_sources_ipv6": {Used: datagrams.Sources6, Limit: host.DatagramSources6},
			"known_sources":         {Used: usage.Known, Limit: host.KnownSources},
			"delayed_requests":      {Used: usage.Delayed, Limit: host.DelayedRequests},
			"body_bytes":            {Used: usage.BodyBytes, Limit: host.BodyBytesInFlight},
		},
		Counters: e.rates.counters(now, e.totals()),
	}
	if len(s.Watched) > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("%d sockets open on the watched ports", watched))
	}
	if e.config.WholeHost {
		s.Scope, s.Ports = "host", append([]uint16{}, e.config.KeepOpen...)
	}
	for _, origin := range bans.Origins() {
		if origin == bans.Ipset && !e.config.Watch.FollowIpset || origin == bans.Remote && e.sharing == nil {
			continue
		}
		running, held, quota := e.table.Fill(now, origin)
		s.Bans[origin.String()] = running
		s.Tables["bans_"+origin.String()] = control.Fill{Used: held, Limit: quota}
		if origin == bans.Auto && running >= quota {
			s.Problems = append(s.Problems, "the table of automatic bans is full, so new offenders go unbanned (host.auto_bans)")
		}
	}
	for _, l := range layers {
		s.Layers = append(s.Layers, control.Layer{
			Name: string(l.Layer), Active: l.Active, Healthy: l.Healthy, Detail: l.Detail,
			Entries:        control.Fill{Used: l.Entries, Limit: l.Capacity},
			DroppedPackets: l.DroppedPackets, DroppedBytes: l.DroppedBytes, Repairs: l.Repairs,
		})
		if l.Active && !l.Healthy {
			s.Problems = append(s.Problems, fmt.Sprintf("%s: %s", l.Layer, l.Detail))
		}
	}
	s.Healthy = len(s.Problems) == 0
	return s
}
