package web

import (
	"context"
	"net/netip"
	"runtime"
	"time"

	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/edge/internal/fair"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

const (
	// Handshakes may take this share of the cores. The rest is for those who are connected.
	handshakeShare = 0.75
	// This many abandoned handshakes a second are a flood. Each then costs this part of an offence.
	abandonedPerSecond, abandonedShare = 300, 0.1
	// While handshakes wait, turns are given out this often.
	paceEvery = 2 * time.Millisecond
)

// signatures guards the CPU time that TLS handshakes take.
type signatures struct {
	pacer     fair.Pacer
	wake      chan struct{}
	abandoned *rate.Limiter
}

func (g *signatures) init() {
	g.pacer.Cores, g.wake = handshakeShare*float64(runtime.GOMAXPROCS(0)), make(chan struct{}, 1)
	g.abandoned = rate.NewLimiter(abandonedPerSecond, abandonedPerSecond)
}

// awaitSignature reports whether it is the connection's turn for a key exchange and a signature.
func (c *conn) awaitSignature(now time.Time) (turn bool) {
	s, g := c.server, &c.server.signatures
	if s.Guard.Observing() || g.pacer.Enter(now) {
		return true
	}
	place := new(fair.Place)
	place.Key, place.Class = s.Guard.Standing(now, &c.Slot, netip.Addr{})
	g.pacer.Join(place)
	defer g.pacer.Leave(place)
	select {
	case g.wake <- struct{}{}:
	default:
	}
	// The wait is ours, and so no part of the client's time.
	c.updateWait(&c.handshakeSince, true, false)
	defer c.updateWait(&c.handshakeSince, true, true)
	select {
	case turn = <-place.Turn:
	case <-time.After(fair.LongestWait):
	case <-c.ctx.Done():
	}
	return turn
}

func (s *Server) paceHandshakes(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.signatures.wake:
		}
		for since := time.Now(); s.signatures.pacer.Tick(time.Now()) > 0; time.Sleep(paceEvery) {
			if now := time.Now(); now.Sub(since) >= time.Second {
				s.pressure.note(now, scarceHandshakes)
			}
		}
	}
}

// abandonedHandshake scores a signature that was made for nothing, but only during a flood of them: browsers abandon some too.
func (c *conn) abandonedHandshake(now time.Time) {
	s := c.server
	if !s.signatures.abandoned.AllowN(now, 1) {
		s.pressure.note(now, scarceHandshakes)
	}
	if s.pressure.has(now, scarceHandshakes) {
		o := c.Slot.Offence(handshakeFlood, guard.Weight(abandonedShare*c.Slot.Limits().OffenceScore), "")
		o.Harm = guard.Wasteful
		c.Report(now, o)
	}
}
