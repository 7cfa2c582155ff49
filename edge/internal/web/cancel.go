package web

import (
	"context"
	"io"
)

// cancellation is how a request learns that it is no longer wanted. It is under the connection's lock.
type cancellation struct {
	cancelled bool
	// link is the upstream's socket, while the request has it.
	link io.Closer
	// ctx is made when it is first asked for.
	ctx        context.Context
	endContext context.CancelFunc
}

// cancel ends the connection's context, and every request on it.
func (c *conn) cancel() {
	c.endContext()
	c.cancelRequests()
}

func (c *conn) cancelRequests() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, x := range c.exchanges {
		x.markCancelled()
	}
}

func (x *exchange) cancel() {
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	x.markCancelled()
}

func (c *cancellation) markCancelled() {
	if c.cancelled = true; c.ctx != nil {
		c.endContext()
	}
	if c.link != nil {
		// Closing waits for the link's reader to wake.
		go c.link.Close()
		c.link = nil
	}
}

func (x *exchange) isCancelled() bool {
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	// The connection's context ends a moment before its requests are marked.
	return x.cancelled || x.conn.ctx.Err() != nil
}

// Context implements [upstream.Client].
func (x *exchange) Context() context.Context {
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	if x.ctx == nil {
		if x.ctx, x.endContext = context.WithCancel(x.conn.ctx); x.cancelled {
			x.endContext()
		}
	}
	return x.ctx
}

// CloseOnCancel implements [upstream.Client].
func (x *exchange) CloseOnCancel(link io.Closer) {
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	if x.link = link; x.cancelled {
		x.markCancelled()
	}
}

// KeepOpen implements [upstream.Client].
func (x *exchange) KeepOpen() bool {
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	x.link = nil
	return !x.cancelled
}
