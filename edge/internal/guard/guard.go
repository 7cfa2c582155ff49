// Package guard decides who gets a connection, and who has earned a ban. It
// makes no system call and closes nothing: callers pass the time and act on the answer.
package guard

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// Bans is the ban table, or a replica that passes requests on to it.
type Bans interface {
	Blocks(now time.Time, addr netip.Addr) (banned, listed bool)
	ListsExactly(addr netip.Addr) bool
	AutoBan(now time.Time, r bans.Request, l *limits.Limits) ([]bans.Ban, error)
}

// Config is what a Guard works from.
type Config struct {
	Limits *limits.Live
	Bans   Bans
	Allow  *bans.AllowList
	// Start is no later than any time passed to the guard.
	Start time.Time
	// OnKnown is told that a source is known until then. It must be quick, and not call the guard.
	OnKnown func(source netip.Prefix, until time.Time)
}

// Guard is safe for concurrent use.
type Guard struct {
	cfg  Config
	mode atomic.Uint32
	// delayed counts the requests that are being held back.
	delayed atomic.Int64

	// mu is held for walks of whole tables, so a busy connection's requests do without it. See traffic.
	mu      sync.Mutex
	sources *cidr.Table[source]
	// Each family has its own table, so that IPv6's endless subnets cannot displace IPv4's.
	subnets4, subnets6 *cidr.Table[subnet]
	known              *cidr.Table[knownSource]
	visitors           *cidr.Table[visitor]
	// onset is when the pressure began, or never.
	onset              time.Duration
	live, liveReserved int
	bodyBytes          int
	backlogUntil       time.Duration
	counts             Counts
}

// source and subnet entries are pinned once for each live connection.
type source struct {
	traffic
	conduct
}

// conduct is the part of a source that is under the guard's lock.
type conduct struct {
	attempts    window
	lastAttempt time.Duration
	run         int
	// refusals counts attempts made while the source held all its slots.
	refusals      int
	refusalsSince time.Duration

	bodyBytes int

	reputation
}

type subnet struct {
	admissions   window
	liveReserved int
}

type knownSource struct {
	// announceAt is when OnKnown is next due.
	announceAt time.Duration
}

// Counts are totals since the guard was made.
type Counts struct {
	Verdicts [VerdictCount]uint64
	// Unrecorded are bans that were due while the table was full of running ones.
	Bans, Unrecorded uint64
}

// New returns a guard that has seen no one.
func New(cfg Config) *Guard {
	recycleSource := func(s *source) {
		s.conduct = conduct{attempts: s.attempts.emptied()}
		s.forgetTraffic()
	}
	recycleSubnet := func(s *subnet) { *s = subnet{admissions: s.admissions.emptied()} }
	host := cfg.Limits.Host()
	return &Guard{
		cfg:      cfg,
		sources:  cidr.NewTable(host.Sources, recycleSource),
		subnets4: cidr.NewTable(host.Sources, recycleSubnet),
		subnets6: cidr.NewTable(host.Sources, recycleSubnet),
		known:    cidr.NewTable(host.KnownSources, cidr.Zero[knownSource]),
		visitors: cidr.NewTable(host.Sources, cidr.Zero[visitor]),
		onset:    never,
	}
}

// reserve is the part of the global cap that strangers cannot use.
func (g *Guard) reserve() int {
	host := g.cfg.Limits.Host()
	return int(float64(host.Connections) * host.Reserve)
}

func (g *Guard) reservePerSubnet() int {
	return max(1, int(float64(g.reserve())*g.cfg.Limits.Host().ReservePerSubnet))
}

func (g *Guard) instant(now time.Time) time.Duration { return now.Sub(g.cfg.Start) }

func (g *Guard) subnets(addr netip.Addr) *cidr.Table[subnet] {
	if addr.Is4() {
		return g.subnets4
	}
	return g.subnets6
}

// Sweep forgets a share of the sources and subnets that have gone quiet.
func (g *Guard) Sweep(now time.Time) {
	at := g.instant(now)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sources.Sweep(func(e *cidr.Entry[source]) bool {
		l := g.cfg.Limits.For(e.Key.Addr())
		// A past burst must not keep its buffers for as long as the source lingers.
		if at-e.Seen > max(l.AttemptWindow, l.RequestWindow) {
			e.Value.emptyWindows()
		}
		return at-e.Seen >= g.cfg.Limits.Host().ForgetAfter
	})
	quiet := func(e *cidr.Entry[subnet]) bool {
		return at-e.Seen > g.cfg.Limits.For(e.Key.Addr()).AttemptWindow
	}
	g.subnets4.Sweep(quiet)
	g.subnets6.Sweep(quiet)
	g.visitors.Sweep(func(e *cidr.Entry[visitor]) bool { return at-e.Seen > g.cfg.Limits.For(e.Key.Addr()).KnownFor })
	g.known.Sweep(func(e *cidr.Entry[knownSource]) bool {
		return !g.isKnown(at, e.Key, g.cfg.Limits.For(e.Key.Addr()))
	})
}

// Pardon clears the score and the recent attempts of every source that overlaps prefix.
func (g *Guard) Pardon(prefix netip.Prefix) {
	g.mu.Lock()
	defer g.mu.Unlock()
	pardon := func(e *cidr.Entry[source]) { e.Value.forgive() }
	if key := g.Source(prefix.Addr()); !cidr.Covers(key, prefix) {
		g.sources.Within(prefix, pardon)
	} else if e := g.sources.Find(key); e != nil {
		pardon(e)
	}
}

// Source returns the prefix under which addr is counted and banned.
func (g *Guard) Source(addr netip.Addr) netip.Prefix { return g.cfg.Limits.For(addr).Source(addr) }

// Usage is a snapshot of the guard's tables and totals.
type Usage struct {
	Counts
	Connections, Sources, Subnets4, Subnets6, Known, Delayed, BodyBytes int
	// Full is set while only reserved slots are free.
	Full bool
}

// Usage returns the present figures.
func (g *Guard) Usage() Usage {
	g.mu.Lock()
	defer g.mu.Unlock()
	return Usage{
		Counts: g.counts, Connections: g.live, Sources: g.sources.Len(),
		Subnets4: g.subnets4.Len(), Subnets6: g.subnets6.Len(), Known: g.known.Len(),
		Delayed: int(g.delayed.Load()), BodyBytes: g.bodyBytes, Full: g.full(),
	}
}
