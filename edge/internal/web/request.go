package web

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/upstream"

	"github.com/hv-edge/hv-edge/edge/internal/accesslog"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/match"
	"github.com/hv-edge/hv-edge/edge/internal/rules"
	"github.com/hv-edge/hv-edge/edge/internal/sites"
)

// serve applies the per-request limits and the rules, then lets the upstream answer.
func (x *exchange) serve() {
	c, s, now := x.conn, x.conn.server, x.began
	defer func() {
		if failure := recover(); failure != nil {
			if err, _ := failure.(error); !errors.Is(err, http.ErrAbortHandler) {
				s.panics.Do(func() {
					s.Logger.Error("a request's handler panicked", "panic", failure, "stack", string(debug.Stack()))
				})
			}
			x.shared.Store(true)
			x.stream.reset()
		}
		if x.queue != nil {
			x.leaveQueue(time.Now(), false)
		}
		x.record()
	}()
	// A ban may be a moment ahead of the closing of its connections.
	if s.Guard.MustClose(now, &c.Slot) {
		x.decide("refused", "banned")
		c.Cut(now, listener.SourceBanned)
		return
	}
	if x.route(); x.refused() == 0 {
		now = x.applyRules(now)
	}
	if x.refused() == 0 && (!c.plain || !x.answerPlain()) && x.awaitTurn(now) {
		x.request.Header.Delete(verdictHeader)
		switch {
		case x.site != nil:
			x.site.Proxy.Forward(x, &x.request)
		case s.proxy != nil:
			s.proxy.Forward(x, &x.request)
		default:
			x.callHandler(s.handler)
		}
	}
	x.completeResponse()
}

// route finds the request's site.
func (x *exchange) route() {
	c, table := x.conn, x.conn.server.Sites
	x.trial.Host = cmp.Or(sites.Host(x.request.Host), c.asked)
	// A proxy has shown its own certificate, and may name no server to us.
	if !c.plain && !x.isForwarded() && !table.Serves(c.asked, x.trial.Host) {
		x.refuse(http.StatusMisdirectedRequest, "the certificate does not cover the host")
	} else if x.site = table.Find(x.trial.Host); x.site != nil {
		x.trial.SiteNames = x.site.Names
	}
}

// applyRules returns the time, which has moved on if the request was delayed.
func (x *exchange) applyRules(now time.Time) time.Time {
	s, r, t := x.conn.server, &x.request, &x.trial
	head := rules.RequestHead{
		Slot: &x.client.Slot, Host: r.Host, ContentLength: r.ContentLength, Origin: r.Header.Get("Origin"), Referer: r.Header.Get("Referer"),
		FetchSite: r.Header.Get("Sec-Fetch-Site"), FetchDest: r.Header.Get("Sec-Fetch-Dest"),
	}
	// A request that is only redirected will be back.
	if !x.conn.plain || x.cameEncrypted() {
		head.Trial = t
	}
	t.Method, t.Target, t.UserAgent, t.Credentials = x.request.Method, x.request.RequestURI, x.userAgent, r.Header.Has("Authorization")
	t.Addr, t.Proxied, t.Accused, t.FromPage = x.client.Slot.Addr(), x.client.Slot.Proxied(), x, head.FromPage()
	action := s.rules.Decide(now, &head)
	x.maxBodyBytes = action.MaxBodyBytes
	x.follow(now, action.Ruling)
	if action.Delay > 0 {
		defer s.rules.EndDelay()
		select {
		case <-time.After(action.Delay):
		case <-x.Context().Done():
			action.Status, action.Limit = http.StatusTooManyRequests, "request-rate"
		}
		now = time.Now()
	}
	if action.RetryAfter > 0 {
		x.header.Set("Retry-After", strconv.Itoa(int(math.Ceil(action.RetryAfter.Seconds()))))
	}
	if action.Status != 0 {
		x.refuse(action.Status, action.Limit)
	}
	return now
}

// judgeResponse applies the rules to the upstream's answer.
func (x *exchange) judgeResponse(now time.Time, status int) {
	s := x.conn.server
	// A handler that stopped early because its client left says nothing of a page's cost.
	x.leaveQueue(now, status < http.StatusInternalServerError && !x.isCancelled())
	ruling := s.rules.After(now, &x.trial, status)
	if x.follow(now, ruling); ruling.Is(match.Ban) && x.trial.FromPage && !s.Guard.Observing() {
		x.refuse(http.StatusForbidden, "")
	}
	if x.request.ContentLength < 0 && status == http.StatusOK && upstream.IsGRPC(x.header) {
		x.conn.mu.Lock()
		defer x.conn.mu.Unlock()
		x.duplex = true
	}
}

// follow notes what a rule has done.
func (x *exchange) follow(now time.Time, ruling rules.Ruling) {
	switch {
	case ruling.Rule == nil:
	case ruling.Is(match.Exempt):
		x.decision, x.reason = "exempt", ruling.Rule.Title()
	case ruling.Rule.Observe || x.conn.server.Guard.Observing():
		x.decision, x.reason = "observed", ruling.Rule.Title()
	case ruling.Is(match.Challenge):
		x.challenged, x.reason = true, ruling.Rule.Title()
	case ruling.Is(match.Ban):
		x.decision, x.reason = "banned", ruling.Rule.Title()
		x.conn.mu.Lock()
		defer x.conn.mu.Unlock()
		x.badVerdictAt = now
	}
}

// MarkOwn implements [upstream.Client].
func (x *exchange) MarkOwn() { x.own = true }

// decide notes that the edge answers the request itself.
func (x *exchange) decide(decision, reason string) {
	if x.own = true; x.decision != "banned" {
		x.decision, x.reason = decision, reason
	}
}

func (x *exchange) refuse(status int, reason string) {
	x.decide("refused", reason)
	x.refusal.CompareAndSwap(0, int32(status))
}

// record counts and logs a request that has ended.
func (x *exchange) record() {
	if x.site != nil && x.status != 0 {
		x.site.Count(x.status)
	}
	if log := x.conn.server.AccessLog; log.On() {
		if x.refused() != 0 && x.decision != "refused" {
			x.decide("refused", "")
		}
		log.Add(&accesslog.Entry{
			Time: x.began, Client: x.client.Slot.Addr(), Host: x.trial.Host, Method: x.request.Method, Target: x.request.RequestURI, Protocol: x.request.Protocol(),
			Status: x.status, Bytes: x.written, Referer: x.request.Header.Get("Referer"), UserAgent: x.userAgent,
			Decision: cmp.Or(x.decision, "served"), Reason: x.reason, Seconds: time.Since(x.began).Round(time.Millisecond).Seconds(),
		})
	}
}
