// Package limits holds the edge's numbers and the profiles that preset them.
package limits

import (
	"net/netip"
	"time"
)

// Limits are the settings that can differ from one network to another.
// docs/reference/configuration.md describes each.
type Limits struct {
	IPv4SourceBits, IPv4SubnetBits int
	IPv6SourceBits, IPv6SubnetBits int

	ConnectionsPerSource, ConnectionsPerSubnet, ConnectionsPerProxy int
	AttemptsPerSource, AttemptsPerSubnet, AttemptsPerProxy          int
	KnocksPerSource                                                 int
	AttemptWindow                                                   time.Duration

	BurstGap               time.Duration
	BurstRun, BurstDivisor int
	ShortLived             time.Duration

	// Lenient weighs offences by their harm and against good traffic, and waits longer while nothing is scarce.
	Lenient bool

	Tighten                     bool
	TightenAbove, TightenFactor float64

	Ladder        []time.Duration
	SoftBan       time.Duration
	CollapseAfter int

	SubnetBanAfter  int
	SubnetBanWindow time.Duration

	ScoreLimit, ScoreDrain    float64
	OffenceScore, ExcessScore float64
	ScoreRung                 int

	ErrorsPerConnection, ResetsPerConnection int
	ErrorWindow                              time.Duration

	Requests      int
	RequestWindow time.Duration
	RequestSlack  float64
	RequestDelay  time.Duration

	HandshakeTimeout, HeaderTimeout, BodyTimeout, WriteTimeout, IdleTimeout time.Duration
	MinBytesPerSecond, MaxBodyBytes                                         int

	FarRTT, HoldingMargin       time.Duration
	HoldingFactor, HoldingScore float64
	HoldingRun                  int

	Refunds, ServedCounts bool
	KnownAfter            int
	KnownFor              time.Duration
}

// Source returns the prefix that is counted and banned as one client.
func (l *Limits) Source(addr netip.Addr) netip.Prefix {
	return mask(addr, l.IPv4SourceBits, l.IPv6SourceBits)
}

// Subnet returns the prefix whose sources share a subnet's limits.
func (l *Limits) Subnet(addr netip.Addr) netip.Prefix {
	return mask(addr, l.IPv4SubnetBits, l.IPv6SubnetBits)
}

func mask(addr netip.Addr, ipv4Bits, ipv6Bits int) netip.Prefix {
	if addr.Is4() {
		return netip.PrefixFrom(addr, ipv4Bits).Masked()
	}
	return netip.PrefixFrom(addr, ipv6Bits).Masked()
}

// Host holds the settings that exist once for the whole appliance.
type Host struct {
	Connections               int
	Reserve, ReservePerSubnet float64
	ExemptLoopback            bool

	Streams, HeaderBytes, BodyBytesInFlight, DelayedRequests int

	Sources, KnownSources                         int
	AutoBans, ManualBans, RemoteBans, ListEntries int
	LadderDecay, SweepEvery, ForgetAfter          time.Duration

	Datagrams, ProvenDatagrams, SYNs, SYNCeiling int
	DatagramSources4, DatagramSources6           int
	DatagramsFailOpen                            bool

	RetryAbove, Handshakes, ProxyHeaders int
	ProxyHeaderTimeout                   time.Duration
	AttackFactor                         float64

	LogEvery          time.Duration
	LogLinesPerSecond int
}
