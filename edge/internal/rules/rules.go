// Package rules decides what happens to a request, from its head alone. It does
// not depend on the HTTP server, and makes no system call.
package rules

import (
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// The statuses of refusals.
const (
	contentTooLarge = 413
	tooManyRequests = 429
)

// RequestHead is what is known of a request before its body.
type RequestHead struct {
	// Slot belongs to the client that the request is charged to.
	Slot *guard.Slot
	Host string
	// ContentLength is -1 if it was not declared.
	ContentLength int64
	// Origin and FetchSite are the headers Origin and Sec-Fetch-Site.
	Origin, FetchSite string
}

// Action is what to do with a request. The zero Action serves it at once.
type Action struct {
	// Delay is how long to hold the request first. Call [Rules.EndDelay] afterwards.
	Delay time.Duration
	// Status, unless it is zero, refuses the request.
	Status     int
	RetryAfter time.Duration
	// MaxBodyBytes, unless it is zero, is where to refuse a body that turns out longer.
	MaxBodyBytes int
}

// Rules is safe for concurrent use.
type Rules struct {
	Guard   *guard.Guard
	Journal *events.Journal
}

// Decide counts a request and says what to do with it. While observing, it
// records each refusal but serves the request.
func (r Rules) Decide(now time.Time, head *RequestHead) Action {
	action := r.decide(now, head)
	if r.Guard.Observing() {
		return Action{Delay: action.Delay}
	}
	return action
}

func (r Rules) decide(now time.Time, head *RequestHead) Action {
	if head.CrossSite() {
		r.Guard.MaybeBrowser(now, head.Slot)
	}
	pace := r.Guard.Request(now, head.Slot)
	if pace.Refused {
		r.Journal.Totals.Limited.Add(1)
		r.Journal.Record(now, head.Slot.Source(), events.Refused, "request-rate")
		return Action{Status: tooManyRequests, RetryAfter: pace.Wait}
	}
	action := Action{Delay: pace.Wait, MaxBodyBytes: head.Slot.Limits().MaxBodyBytes}
	if action.Delay > 0 {
		r.Journal.Totals.Delayed.Add(1)
	}
	if action.MaxBodyBytes > 0 && head.ContentLength > int64(action.MaxBodyBytes) {
		r.Journal.Record(now, head.Slot.Source(), events.Refused, "body-size")
		action.Status = contentTooLarge
	}
	return action
}

// EndDelay frees a delayed request's place in the queue.
func (r Rules) EndDelay() { r.Guard.EndDelay() }

// CrossSite reports whether a browser sent the request on behalf of another site's page.
func (h *RequestHead) CrossSite() bool {
	if h.FetchSite != "" {
		return h.FetchSite == "cross-site" || h.FetchSite == "same-site"
	}
	return h.Origin != "" && !strings.EqualFold(strings.TrimPrefix(h.Origin, "https://"), h.Host)
}
