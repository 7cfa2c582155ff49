package admin

import (
	"fmt"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/kernel"
)

// Status reports the edge's health, layers, tables and rates.
func (a *Admin) Status() control.Status {
	figures, workers := a.Supervisor.Figures()
	now, host, usage, datagrams, layers := time.Now(), a.Limits.Host(), figures.Usage, figures.Datagrams, a.LayerStatus()
	s := control.Status{
		Problems: append([]string{}, slices.Concat(a.Problems.List(), figures.Problems)...), Notes: append([]string{}, *a.Notes.Load()...),
		EnforcedBy: a.enforcedBy(layers), Mode: a.mode(now), Since: date(now, a.Started),
		HTTP3: a.Supervisor.HTTP3, Watched: a.GuardedPorts(),
		Certificate: figures.Certificate, Worker: workers, Proxy: figures.Proxy, Share: a.ShareStatus(),
		Scope: "ports", Ports: append([]uint16{}, a.Scope.Ports...),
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
		Counters: a.rates.counters(now, a.addLayers(figures.Totals)),
	}
	s.Listen, s.ListenHTTP = a.Supervisor.Bound()
	services, notes := a.Watcher.Status()
	s.Services, s.Notes = services, append(s.Notes, notes...)
	for _, entry := range a.Allowed.Vast(now) {
		s.Notes = append(s.Notes, fmt.Sprintf("protection is off for all of %v: it is %s", entry.Prefix, entry.Describe()))
	}
	if a.Scope.WholeHost {
		s.Scope, s.Ports = "host", append([]uint16{}, a.Scope.KeepOpen...)
	}
	for _, origin := range bans.Origins() {
		if origin == bans.Ipset && !a.Watch.FollowIpset || origin == bans.Remote && s.Share == nil {
			continue
		}
		running, held, quota := a.Table.Fill(now, origin)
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
	addPressure(&s, figures)
	s.Healthy = len(s.Problems) == 0
	return s
}

// enforcedBy names the layers that drop whoever is banned.
func (a *Admin) enforcedBy(layers []kernel.LayerStatus) []string {
	if a.Guard.Observing() {
		return []string{}
	}
	var names []string
	for _, l := range layers {
		if l.Healthy {
			names = append(names, string(l.Layer))
		}
	}
	return append(names, "accept")
}
