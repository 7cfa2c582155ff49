// Package rules decides what happens to a request, from its head alone. It does
// not depend on the HTTP server, and makes no system call.
package rules

import (
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/match"
)

// The statuses of refusals.
const (
	forbidden       = 403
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
	// These are the headers Origin, Referer, Sec-Fetch-Site and Sec-Fetch-Dest.
	Origin, Referer, FetchSite, FetchDest string
	// Trial is nil if the operator's rules do not apply.
	Trial *Trial
}

// Action is what to do with a request. The zero Action serves it at once.
type Action struct {
	// Delay is how long to hold the request first. Call [Rules.EndDelay] afterwards.
	Delay time.Duration
	// Status, unless it is zero, refuses the request because of Limit.
	Status     int
	Limit      string
	RetryAfter time.Duration
	// MaxBodyBytes, unless it is zero, is where to refuse a body that turns out longer.
	MaxBodyBytes int
	Ruling       Ruling
}

// Rules is safe for concurrent use.
type Rules struct {
	Guard   *guard.Guard
	Journal *events.Journal
	Book    *Book
}

// Decide counts a request and says what to do with it. While observing, it
// records each refusal but serves the request.
func (r Rules) Decide(now time.Time, head *RequestHead) Action {
	action := r.decide(now, head)
	if r.Guard.Observing() {
		return Action{Delay: action.Delay, Ruling: action.Ruling}
	}
	return action
}

func (r Rules) decide(now time.Time, head *RequestHead) Action {
	if head.CrossSite() {
		r.Guard.MaybeBrowser(now, head.Slot)
	}
	action := Action{MaxBodyBytes: head.Slot.Limits().MaxBodyBytes}
	if head.Trial != nil {
		action.Ruling = r.Before(now, head.Trial)
	}
	var pace guard.Pace
	if !action.Ruling.Is(match.Exempt) {
		pace = r.Guard.Request(now, head.Slot)
	}
	if pace.Refused {
		r.Journal.Totals.Limited.Add(1)
		r.Journal.Record(now, head.Slot.Source(), events.Refused, "request-rate")
		return Action{Status: tooManyRequests, Limit: "request-rate", RetryAfter: pace.Wait, Ruling: action.Ruling}
	}
	if action.Delay = pace.Wait; action.Delay > 0 {
		r.Journal.Totals.Delayed.Add(1)
	}
	switch ruling := action.Ruling; {
	case ruling.Is(match.Refuse) && ruling.RetryAfter > 0:
		action.Status, action.Limit, action.RetryAfter = tooManyRequests, ruling.Rule.Title(), ruling.RetryAfter
	case ruling.Is(match.Refuse), ruling.Is(match.Ban):
		action.Status, action.Limit = forbidden, ruling.Rule.Title()
	case action.MaxBodyBytes > 0 && head.ContentLength > int64(action.MaxBodyBytes):
		r.Journal.Record(now, head.Slot.Source(), events.Refused, "body-size")
		action.Status, action.Limit = contentTooLarge, "body-size"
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

// FromPage reports whether a page may have made a browser send the request unasked. That
// takes in a picture in someone's comment on the site itself.
func (h *RequestHead) FromPage() bool {
	if h.FetchSite != "" {
		return h.CrossSite() || h.FetchDest != "" && h.FetchDest != "document" && h.FetchDest != "empty"
	}
	_, page, _ := strings.Cut(h.Referer, "://")
	page, _, _ = strings.Cut(page, "/")
	return h.CrossSite() || page != "" && !strings.EqualFold(page, h.Host)
}
