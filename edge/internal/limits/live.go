package limits

import (
	"net/netip"
	"sync/atomic"
)

// Live holds the settings in force. It is safe for concurrent use, and readers never wait.
type Live struct{ current atomic.Pointer[settings] }

type settings struct {
	host     Host
	networks *networks
}

// NewLive is a Live that has been Set.
func NewLive(host Host, fallback Limits, overrides map[netip.Prefix]Limits) *Live {
	l := new(Live)
	l.Set(host, fallback, overrides)
	return l
}

// Set applies each override within its prefix, the longest match winning, and
// fallback everywhere else.
func (l *Live) Set(host Host, fallback Limits, overrides map[netip.Prefix]Limits) {
	l.current.Store(&settings{host, newNetworks(fallback, overrides, host.AttackFactor)})
}

// Host returns the host's settings, which the caller must not change.
func (l *Live) Host() *Host { return &l.current.Load().host }

// For returns the limits of addr.
func (l *Live) For(addr netip.Addr) *Limits { return &l.current.Load().networks.find(addr).normal }

// Networks returns the limits of each prefix that has its own, and those of everyone else.
func (l *Live) Networks() (fallback *Limits, byPrefix map[netip.Prefix]*Limits) {
	n, byPrefix := l.current.Load().networks, map[netip.Prefix]*Limits{}
	for prefix, v := range n.overrides.All() {
		byPrefix[prefix] = &v.normal
	}
	return &n.fallback.normal, byPrefix
}

// UnderAttack returns the limits of a stranger at addr in attack mode.
func (l *Live) UnderAttack(addr netip.Addr) *Limits {
	return &l.current.Load().networks.find(addr).underAttack
}

// KeepFixed gives h the values of old that size a table or configure a server,
// and so cannot change while running.
func (h *Host) KeepFixed(old *Host) {
	h.Streams, h.HeaderBytes, h.ProxyHeaders = old.Streams, old.HeaderBytes, old.ProxyHeaders
	h.Sources, h.KnownSources = old.Sources, old.KnownSources
	h.DatagramSources4, h.DatagramSources6 = old.DatagramSources4, old.DatagramSources6
	h.AutoBans, h.ManualBans, h.ListEntries = old.AutoBans, old.ManualBans, old.ListEntries
	h.RemoteBans = old.RemoteBans
	h.LadderDecay, h.SweepEvery = old.LadderDecay, old.SweepEvery
	h.LogEvery, h.LogLinesPerSecond = old.LogEvery, old.LogLinesPerSecond
}
