package web

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/sites"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
)

// The protocols, by their ALPN names.
const (
	http1 = "http/1.1"
	http2 = "h2"
	h3    = "h3"
)

// conn is an admitted connection, and the record of what we are waiting for that the watchdog reads.
type conn struct {
	listener.Conn
	server *Server
	// socket is nil over QUIC.
	socket *socket
	// plain means that it has no TLS.
	plain bool
	// ctx ends with the connection.
	ctx        context.Context
	endContext context.CancelFunc
	remoteText string
	// multiplexed is set once HTTP/2 or 3 has begun.
	multiplexed atomic.Pointer[multiplexer]
	// retiring is set once the connection is to take no further request.
	retiring atomic.Bool

	mu sync.Mutex
	// tls, protocol and the name that was asked for are set once, before the first request.
	tls             tls.ConnectionState
	protocol, asked string
	// Each is when that wait began, or zero.
	handshakeSince, recordSince, headSince, blockedSince time.Time
	exchanges                                            []*exchange
	idleSince                                            time.Time

	// movingUntil is how far the bytes of all its requests together have paid.
	movingUntil time.Time

	resets      int
	resetsSince time.Time

	clues clues
}

// multiplexer is a connection that carries many requests at once.
type multiplexer interface {
	// goAway tells the client to send further requests elsewhere. It waits for the client to take that.
	// Unless it is final, those that are already on their way are still served.
	goAway(final bool)
}

// retire lets the requests in flight finish, and takes no more.
func (c *conn) retire(final bool) {
	if m := c.multiplexed.Load(); !c.retiring.Swap(true) && m != nil {
		go (*m).goAway(final)
	}
}

// track hands the connection to the watchdog, and reports whether to go on.
func (c *conn) track(now time.Time, link listener.Link, remote, local netip.AddrPort) bool {
	c.Link, c.Session, c.Remote, c.Local, c.handshakeSince = link, c, remote, local, now
	ctx := context.WithValue(c.server.base, http.LocalAddrContextKey, net.TCPAddrFromAddrPort(local))
	c.ctx, c.endContext = context.WithCancel(ctx)
	c.remoteText, c.Slot.Witness = remote.String(), c
	return c.Track(now)
}

func (c *conn) established(state tls.ConnectionState, protocol string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tls, c.protocol, c.handshakeSince, c.idleSince = state, protocol, time.Time{}, time.Now()
	c.asked = sites.Asked(state.ServerName, c.Local.Addr())
}

// updateWait ends the wait if the peer has completed something, and starts one
// if it has left something incomplete.
func (c *conn) updateWait(since *time.Time, progressed, incomplete bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if progressed || !incomplete {
		*since = time.Time{}
	}
	if incomplete && since.IsZero() {
		*since = time.Now()
	}
}

// IdleFor implements [listener.Session].
func (c *conn) IdleFor(now time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.exchanges) > 0 || c.idleSince.IsZero() {
		return 0
	}
	// One that takes no more requests has nothing to stay for.
	if (c.retiring.Load() || c.server.handedOver.Load()) && now.Sub(c.idleSince) >= lingerFor {
		return c.Slot.Limits().IdleTimeout + now.Sub(c.idleSince)
	}
	return now.Sub(c.idleSince)
}

// State implements [listener.Session].
func (c *conn) State() (protocol, state string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.protocol == "":
		return "tls", "handshake"
	case len(c.exchanges) > 0:
		return c.protocol, "request"
	case !c.headSince.IsZero():
		return c.protocol, "headers"
	default:
		return c.protocol, "idle"
	}
}

// AppendWaits implements [listener.Session].
func (c *conn) AppendWaits(waits []listener.Wait) []listener.Wait {
	l := c.Slot.Limits()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.handshakeSince.IsZero() {
		return append(waits, listener.Wait{
			Rule: slowHandshake, Harm: guard.Wasteful, Since: c.handshakeSince, Head: true, Handshake: true,
			Limit: l.HandshakeTimeout, Grace: silentTimeouts * l.HandshakeTimeout,
		})
	}
	waits = appendHeadWait(waits, c.headSince, l.HeaderTimeout)
	if len(c.exchanges) == 0 {
		waits = appendHeadWait(waits, c.recordSince, l.HeaderTimeout)
	}
	if !c.blockedSince.IsZero() {
		waits = append(waits, listener.Wait{Rule: slowReader, Harm: guard.Wasteful, Since: c.blockedSince, Limit: l.WriteTimeout, Grace: time.Duration(min(1, len(c.exchanges))) * listener.PausedTimeouts * l.WriteTimeout})
	}
	for _, x := range c.exchanges {
		if !x.isForwarded() {
			waits = x.appendTransferWaits(waits)
		}
	}
	late, now := 0, time.Now()
	for _, w := range waits {
		if now.Sub(w.Since) >= w.Limit {
			late++
		}
	}
	if late >= manyLate && now.After(c.movingUntil) {
		for i := range waits {
			waits[i].Grace = 0
		}
	}
	return waits
}

// Requests implements [listener.Session], with those that a proxy has sent for others.
func (c *conn) Requests() (found []listener.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, x := range c.exchanges {
		if x.isForwarded() {
			found = append(found, x)
		}
	}
	return found
}

func appendHeadWait(waits []listener.Wait, since time.Time, limit time.Duration) []listener.Wait {
	if since.IsZero() {
		return waits
	}
	return append(waits, listener.Wait{Rule: slowHeaders, Harm: guard.Dripping, Since: since, Limit: limit, Head: true})
}
