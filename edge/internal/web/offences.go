package web

import (
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// What a client can do wrong over HTTPS.
const (
	notTLS           guard.Rule = "garbage instead of TLS"
	plainHTTP        guard.Rule = "plain HTTP instead of TLS"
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

func (c *conn) protocolError(now time.Time) {
	if !c.server.Guard.ProtocolError(now, &c.Slot) {
		return
	}
	c.mu.Lock()
	saturated := len(c.exchanges) >= c.server.Limits.Host().Streams
	c.mu.Unlock()
	if saturated {
		c.Offend(now, streamFlood, "")
	}
	c.cutForAbuse(now, "too many protocol errors")
}

// countResets notes streams that were opened to no purpose, and the like. Each
// costs us a request's work, and the client a few bytes.
func (c *conn) countResets(now time.Time, n int) {
	limit := c.Slot.Limits().ResetsPerConnection
	c.mu.Lock()
	if now.Sub(c.resetsSince) >= resetWindow {
		c.resets, c.resetsSince = 0, now
	}
	crossed := c.resets <= limit && c.resets+n > limit
	c.resets += n
	c.mu.Unlock()
	if crossed {
		c.Offend(now, resetFlood, "")
		c.cutForAbuse(now, "too many cancelled streams or control frames")
	}
}
