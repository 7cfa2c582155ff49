package guard

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// Slot is one connection's share of the global, source and subnet caps. Admit
// fills it in, and the caller keeps it for the life of the connection.
type Slot struct {
	identity
	service string
	// Witness, if set after admission, supplies the evidence of offences.
	Witness Witness
	// Both are nil for an exempt address, and subnet for a relay too.
	source *cidr.Entry[source]
	subnet *cidr.Entry[subnet]

	// granted never changes after the verdict, so it can be read without the lock.
	granted bool

	opened, sourceStamp, subnetStamp, visitedUntil time.Duration
	// These two are under the lock of the source's traffic. Either lock is enough to read held.
	settledUntil time.Duration
	answered     bool
	// external means that it is not a connection of ours.
	held, reserved, external   bool
	refunded, stalled, halting bool
	// unmetered means that it counts as no attempt, and tightened that its limits are attack mode's.
	unmetered, tightened bool

	errors      int
	errorsSince time.Duration
	bodyBytes   int
}

// Addr returns the client's address.
func (s *Slot) Addr() netip.Addr { return s.addr }

// Proxied reports whether a proxy supplied the address.
func (s *Slot) Proxied() bool { return s.proxied }

// Source returns the prefix under which the client is counted and banned.
func (s *Slot) Source() netip.Prefix { return s.limits.Source(s.addr) }

// Limits returns the limits of the client's network.
func (s *Slot) Limits() *limits.Limits { return s.limits }

// Held reports whether the attempt that filled in the slot may go ahead.
func (s *Slot) Held() bool { return s.granted }

// Via says how a client reached us.
type Via uint8

// The ways.
const (
	// Direct is a connection of ours whose handshake has proven the address.
	Direct Via = iota
	// ProxyHeader is a connection of ours whose client a trusted proxy has named.
	ProxyHeader
	// Forwarded is one request that a trusted proxy has sent for the client.
	Forwarded
	// Watched is another server's socket.
	Watched
)

// Attempt asks for a slot.
type Attempt struct {
	Addr    netip.Addr
	Via     Via
	Service string
}

// Admit judges an attempt. The slot is held on the verdict Admit, and while
// observing on most others. What is Forwarded or Watched counts only toward its
// source's and subnet's connections, and not toward any rate.
func (g *Guard) Admit(now time.Time, a Attempt, s *Slot) Verdict {
	*s = Slot{
		identity: g.identify(now, a.Addr, a.Via == ProxyHeader || a.Via == Forwarded),
		service:  a.Service, opened: g.instant(now), external: a.Via == Forwarded || a.Via == Watched,
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.applyMode(s)
	s.unmetered = s.external || s.opened < g.backlogUntil
	s.refunded = s.unmetered
	verdict := g.admit(now, s)
	g.counts.Verdicts[verdict]++
	// Even an observer must not run out of descriptors.
	if verdict != Admit && verdict != GlobalFull && g.Observing() && (s.external || !g.full()) {
		s.class, s.source, s.subnet, s.reserved = exempt, nil, nil, false
		g.take(s)
	}
	return verdict
}

// Resume notes that our own process was paused. The attempts that queued up
// meanwhile now arrive together, so for a moment none is counted.
func (g *Guard) Resume(now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.backlogUntil = g.instant(now) + time.Second
}

func (g *Guard) admit(now time.Time, s *Slot) Verdict {
	at, l := s.opened, s.limits
	if v := g.beforeTables(s); v != Admit {
		return v
	}
	if s.class == exempt {
		g.take(s)
		return Admit
	}
	if s.source = g.sources.Obtain(s.key(), at); s.source == nil {
		return TableFull
	}
	if s.class == ordinary {
		if s.subnet = g.subnets(s.addr).Obtain(l.Subnet(s.addr), at); s.subnet == nil {
			return TableFull
		}
	}
	verdict := g.withinLimits(s)
	if verdict == Admit {
		g.take(s)
	}
	if s.unmetered {
		return verdict
	}

	src := &s.source.Value
	src.run, src.lastAttempt = src.runAt(at, l), at
	// Where work earns refunds, a client that merely found no room keeps a clean record.
	if verdict == Admit || verdict == Rate || !l.Refunds {
		s.sourceStamp = src.attempts.add(at, s.attemptCeiling(1)+1)
	}
	if verdict == Rate && s.class == ordinary {
		evidence := fmt.Sprintf("over %d attempts in %s", s.attemptCeiling(src.run), limits.FormatDuration(l.AttemptWindow))
		g.report(now, s.Offence(ConnectionFlood, BanNow, evidence))
	}
	if verdict == AddressFull && s.class == ordinary && src.countRefusal(at, l) > l.KnocksPerSource {
		evidence := fmt.Sprintf("over %d refused attempts in %s", l.KnocksPerSource, limits.FormatDuration(l.AttemptWindow))
		g.report(now, s.Offence(ConnectionFlood, BanNow, evidence))
		return Rate
	}
	return verdict
}

func (s *source) countRefusal(at time.Duration, l *limits.Limits) int {
	if at-s.refusalsSince > l.AttemptWindow {
		s.refusals, s.refusalsSince = 0, at
	}
	s.refusals++
	return s.refusals
}

// beforeTables makes the checks that need no entry for the source.
func (g *Guard) beforeTables(s *Slot) Verdict {
	if s.external || s.blocked == Invalid || s.blocked == Blacklisted {
		return s.blocked
	}
	s.reserved = g.full()
	if s.reserved && !g.mayUseReserve(s) {
		return GlobalFull
	}
	return s.blocked
}

func (g *Guard) mayUseReserve(s *Slot) bool {
	if g.liveReserved >= g.reserve() {
		return false
	}
	if s.class != ordinary {
		return true
	}
	sub := g.subnets(s.addr).Find(s.limits.Subnet(s.addr))
	return g.isKnown(s.opened, s.key(), s.limits) && (sub == nil || sub.Value.liveReserved < g.reservePerSubnet())
}

// withinLimits judges one more attempt without recording it. A missing entry
// stands for a source or subnet that has done nothing yet.
func (g *Guard) withinLimits(s *Slot) Verdict {
	at, l := s.opened, s.limits
	if e := s.source; e != nil {
		if !s.unmetered && e.Value.attempts.count(at, l.AttemptWindow)+1 > s.attemptCeiling(e.Value.runAt(at, l)) {
			return Rate
		}
		if e.Pins() >= g.connectionCap(s) {
			return AddressFull
		}
	}
	if e := s.subnet; e != nil {
		if !s.unmetered && e.Value.admissions.count(at, l.AttemptWindow) >= l.AttemptsPerSubnet {
			return SubnetRate
		}
		if e.Pins() >= l.ConnectionsPerSubnet {
			return SubnetFull
		}
	}
	return Admit
}

// runAt returns the length of the source's burst if it made an attempt now.
func (s *source) runAt(at time.Duration, l *limits.Limits) int {
	if at-s.lastAttempt < l.BurstGap {
		return s.run + 1
	}
	return 1
}

func (id *identity) attemptCeiling(run int) int {
	switch l := id.limits; {
	case id.class == relay:
		return l.AttemptsPerProxy
	case run >= l.BurstRun:
		return max(1, l.AttemptsPerSource/l.BurstDivisor)
	default:
		return l.AttemptsPerSource
	}
}

func (g *Guard) connectionCap(s *Slot) int {
	l := s.limits
	limit := l.ConnectionsPerSource
	if s.class == relay {
		limit = l.ConnectionsPerProxy
	}
	if l.Tighten && float64(g.live+1)/float64(g.cfg.Limits.Host().Connections) > l.TightenAbove && !g.isKnown(s.opened, s.key(), l) {
		limit = max(1, int(float64(limit)*l.TightenFactor))
	}
	if s.source != nil {
		limit = s.source.Value.lessWaivers(s.opened, limit)
	}
	return limit
}

func (g *Guard) take(s *Slot) {
	s.held, s.granted = true, true
	g.countLive(s, 1)
	if s.source != nil {
		g.sources.Pin(s.source)
	}
	if s.subnet != nil {
		g.subnets(s.addr).Pin(s.subnet)
		if !s.unmetered {
			s.subnetStamp = s.subnet.Value.admissions.add(s.opened, s.limits.AttemptsPerSubnet)
		}
	}
}

func (g *Guard) countLive(s *Slot, change int) {
	if s.external {
		return
	}
	if g.live += change; !s.reserved {
		return
	}
	g.liveReserved += change
	if s.subnet != nil {
		s.subnet.Value.liveReserved += change
	}
}

// Release gives back the slot of a closed connection. One that was short-lived
// and did nothing useful costs its source an attempt. Further calls do nothing.
func (g *Guard) Release(now time.Time, s *Slot) { g.release(g.instant(now), s, true) }

// Undo is Release without the penalty, for a connection that we ourselves gave up.
func (g *Guard) Undo(now time.Time, s *Slot) { g.release(g.instant(now), s, false) }

func (g *Guard) release(at time.Duration, s *Slot, penalise bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !s.held {
		return
	}
	g.unstall(at, s)
	g.countBody(s, -s.bodyBytes)
	g.countLive(s, -1)
	if t := s.lockTraffic(); t != nil {
		defer t.mu.Unlock()
	}
	s.held = false
	if s.source != nil {
		if penalise && s.class == ordinary && !s.answered && !s.refunded && at-s.opened < s.limits.ShortLived {
			s.source.Value.attempts.add(at, s.attemptCeiling(1)+1)
		}
		s.source.Seen = at
		g.sources.Unpin(s.source)
	}
	if s.subnet != nil {
		g.subnets(s.addr).Unpin(s.subnet)
	}
}
