package web

import (
	"errors"
	"math"
	"net/http"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/rules"
)

// serve applies the per-request limits, then lets the upstream answer.
func (x *exchange) serve() {
	c, s, now := x.conn, x.conn.server, time.Now()
	defer func() {
		if failure := recover(); failure != nil {
			if err, _ := failure.(error); !errors.Is(err, http.ErrAbortHandler) {
				s.panics.Do(func() {
					s.Logger.Error("a request's handler panicked", "panic", failure, "stack", string(debug.Stack()))
				})
			}
			x.stream.reset()
		}
	}()
	// A ban may be a moment ahead of the closing of its connections.
	if s.Guard.MustClose(now, &c.Slot) {
		c.Cut(now, listener.SourceBanned)
		return
	}
	if x.refused() == 0 {
		x.applyRules(now)
	}
	if x.refused() == 0 {
		delete(x.request.Header, verdictHeader)
		s.upstream.ServeHTTP(x, x.request)
	}
	x.completeResponse()
}

func (x *exchange) applyRules(now time.Time) {
	s, r := x.conn.server, x.request
	head := rules.RequestHead{
		Slot: &x.client.Slot, Host: r.Host, ContentLength: r.ContentLength,
		Origin: r.Header.Get("Origin"), FetchSite: r.Header.Get("Sec-Fetch-Site"),
	}
	action := s.rules.Decide(now, &head)
	x.maxBodyBytes, x.fromPage = action.MaxBodyBytes, head.CrossSite()
	if action.Delay > 0 {
		defer s.rules.EndDelay()
		select {
		case <-time.After(action.Delay):
		case <-r.Context().Done():
			action.Status = http.StatusTooManyRequests
		}
	}
	if action.RetryAfter > 0 {
		x.header.Set("Retry-After", strconv.Itoa(int(math.Ceil(action.RetryAfter.Seconds()))))
	}
	if action.Status != 0 {
		x.conn.mu.Lock()
		defer x.conn.mu.Unlock()
		x.refusal = action.Status
	}
}
