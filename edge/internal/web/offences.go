package web

import (
	"errors"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/message"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// What a client can do wrong over HTTPS.
const (
	notTLS           guard.Rule = "garbage instead of TLS"
	plainHTTP        guard.Rule = "plain HTTP instead of TLS"
	tlsNotHTTP       guard.Rule = "TLS instead of plain HTTP"
	handshakeFlood   guard.Rule = "abandoned handshakes during a flood"
	failedHandshake  guard.Rule = "failed TLS handshake"
	slowHandshake    guard.Rule = "TLS handshake timed out"
	slowQUIC         guard.Rule = "QUIC handshake timed out"
	slowHeaders      guard.Rule = "request headers timed out"
	slowBody         guard.Rule = "request body timed out"
	slowReader       guard.Rule = "response not read in time"
	malformedHTTP    guard.Rule = "malformed HTTP"
	malformedQUIC    guard.Rule = "malformed QUIC"
	streamFlood      guard.Rule = "stream flood"
	resetFlood       guard.Rule = "flood of cancelled streams or control frames"
	badRequest       guard.Rule = "bad request"
	bannedByUpstream guard.Rule = "banned by the upstream"
)

// Cancelled streams are counted over this long.
const resetWindow = 10 * time.Second

// cutForAbuse leaves a proxy's connection open, since its other clients have done nothing.
func (c *conn) cutForAbuse(now time.Time, why string) {
	if g := c.server.Guard; !g.Observing() && !g.Trusts(now, c.Slot.Addr()) {
		c.Cut(now, why)
	}
}

// malformed scores a request that could not be read.
func (c *conn) malformed(now time.Time, cause error) {
	harm := guard.Odd
	// Any page can make a browser send an overlong URL, and we never see the headers that would say so.
	if errors.Is(cause, message.ErrLongHead) {
		harm = guard.Harmless
		c.server.Guard.MaybeBrowser(now, &c.Slot)
	}
	// Other errors may quote a header's value.
	if fault, ok := errors.AsType[*message.Error](cause); ok {
		c.mu.Lock()
		c.clues.fault = fault.Cause
		c.mu.Unlock()
	}
	c.Offend(now, malformedHTTP, harm, "")
}

// refusedLongHead notes a stream that was answered with 431.
func (c *conn) refusedLongHead(now time.Time) {
	c.server.Guard.MaybeBrowser(now, &c.Slot)
	c.countReset(now)
}

func (c *conn) protocolError(now time.Time) {
	if !c.server.Guard.ProtocolError(now, &c.Slot) {
		return
	}
	c.mu.Lock()
	saturated := len(c.exchanges) >= c.server.Limits.Host().Streams
	c.mu.Unlock()
	if saturated {
		c.Offend(now, streamFlood, guard.Flood, "")
	}
	c.cutForAbuse(now, "too many protocol errors")
}

// countReset notes a stream that was opened to no purpose, or the like. Each
// costs us a request's work, and the client a few bytes.
func (c *conn) countReset(now time.Time) {
	limit := c.Slot.Limits().ResetsPerConnection
	c.mu.Lock()
	if now.Sub(c.resetsSince) >= resetWindow {
		c.resets, c.resetsSince = 0, now
	}
	crossed := c.resets == limit
	c.resets++
	c.mu.Unlock()
	if crossed {
		c.Offend(now, resetFlood, guard.Flood, "")
		c.cutForAbuse(now, "too many cancelled streams or control frames")
	}
}
