package web

import (
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/fair"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/message"
	"github.com/hv-edge/hv-edge/edge/internal/pass"
	"github.com/hv-edge/hv-edge/edge/internal/upstream"
)

// awaitTurn returns once the upstream may have the request, or reports that it has been answered in its place.
func (x *exchange) awaitTurn(now time.Time) bool {
	s, turn := x.conn.server, &x.turn
	if x.queue, turn.Route = &s.pressure.queue, fair.RouteOf(x.request.Method, x.trial.Host, x.request.RequestURI); x.site != nil {
		x.queue = x.site.Queue
	}
	free := x.queue.Enter(turn)
	if !free || x.challenged || s.pressure.on.Load() {
		passFor := s.Passes.Check(now, strings.Join(slices.Collect(x.request.Header.Values("Cookie")), "; "))
		turn.Key, turn.Class = s.Guard.Standing(now, &x.client.Slot, passFor)
		if x.challenged && !passFor.IsValid() && turn.Class != fair.Allowed {
			turn.Class = fair.Stranger
		}
		if turn.Class == fair.Stranger {
			s.pressure.crowd.Add(now, turn.Key, x.trial.Fingerprint, x.userAgent, x.request.Path())
		} else if !free {
			s.Guard.Charge(now, turn.Key[len(turn.Key)-1], turn.Cost())
		}
		if (!free || x.challenged) && x.challenge(now, passFor) {
			return false
		}
		if !free && !x.waitInLine(now) {
			x.turnAway()
			return false
		}
		now = time.Now()
	}
	if slices.ContainsFunc(x.request.Header, func(f message.Field) bool { return f.Is("Cookie") && strings.Contains(f.Value, pass.Cookie+"=") }) {
		others := pass.Strip(slices.Collect(x.request.Header.Values("Cookie")))
		x.request.Header.Delete("Cookie")
		x.request.Header.AddMap(http.Header{"Cookie": others})
	}
	x.forwardedAt = now
	return true
}

func (x *exchange) waitInLine(now time.Time) (turn bool) {
	x.shared.Store(true)
	x.queue.Join(now, &x.turn)
	if len(x.turn.Turn) > 0 {
		return <-x.turn.Turn
	}
	x.conn.server.Journal.Totals.Queued.Add(1)
	select {
	case turn = <-x.turn.Turn:
	case <-time.After(fair.LongestWait):
	case <-x.Context().Done():
	}
	// Someone with a better claim may be waiting unread.
	if turn && x.turn.Class == fair.Stranger {
		x.conn.server.poller.Await()
	}
	return turn
}

// leaveQueue frees the request's seat. An answer tells the queue how the upstream is doing, unless the upload is still under way.
func (x *exchange) leaveQueue(now time.Time, answered bool) {
	if x.queue == nil {
		return
	}
	var latency time.Duration
	x.conn.mu.Lock()
	if answered && x.bodyDone {
		latency = min(now.Sub(x.forwardedAt), now.Sub(x.bodyDoneAt))
	}
	x.conn.mu.Unlock()
	x.queue.Leave(now, &x.turn, latency)
	x.queue = nil
}

func (x *exchange) turnAway() {
	if x.Context().Err() == nil {
		x.conn.server.Journal.Totals.TurnedAway.Add(1)
		x.client.Record(time.Now(), events.Refused, "overloaded")
	}
	// Clients that obey this must not all come back together.
	x.header.Set("Retry-After", strconv.Itoa(5+rand.IntN(10)))
	x.header.Set("Cache-Control", "no-store")
	x.decide("refused", "overloaded")
	upstream.Refuse(x, http.StatusServiceUnavailable, "This site is overloaded. Please try again in a moment.")
}

// challenge offers a stranger's browser a way to get ahead, and reports whether it has.
func (x *exchange) challenge(now time.Time, passFor netip.Addr) bool {
	s, r := x.conn.server, &x.request
	isPage := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document" && strings.Contains(r.Header.Get("Accept"), "text/html")
	if !isPage || x.decision == "exempt" || s.Guard.Mode() == guard.Observe {
		return false
	}
	if passFor.IsValid() {
		s.Passes.Returned(x.client.Slot.Addr(), x.userAgent)
	}
	if passFor.IsValid() || x.turn.Class != fair.Stranger {
		return false
	}
	state := x.queue.State(now)
	if !state.Crowded && !x.challenged {
		return false
	}
	// Once passes no longer buy a seat at once, too many are being made.
	page := s.Passes.Page(now, x.client.Slot.Addr(), x.userAgent, pass.LeastWork+min(1, state.Waiting)+min(1, state.EstablishedWaiting))
	if page == nil {
		return false
	}
	x.queue.Deflect(x.turn.Key)
	s.Journal.Totals.Challenged.Add(1)
	x.decide("challenged", x.reason)
	x.header.Set("Content-Type", "text/html; charset=utf-8")
	x.header.Set("Content-Security-Policy", pass.Policy)
	x.header.Set("Cache-Control", "no-store")
	x.header.Set("Retry-After", "1")
	x.WriteHead(http.StatusServiceUnavailable, nil)
	_, _ = x.Write(page) // The client has gone.
	return true
}
