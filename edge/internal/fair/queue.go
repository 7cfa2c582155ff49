package fair

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

const (
	// A verdict on latency needs this much time, and this many responses.
	shortestWindow, leastSamples = 250 * time.Millisecond, 4
	// Lateness, or a line, must last this long to be pressure.
	lasting = time.Second
	// Calm is how long pressure outlasts them.
	Calm = 15 * time.Second
	// The upstream gets this much more than it can work on at once, so that it is never idle.
	headroom = 1.25
	// This many windows lie between probes, and a probe lasts at most as many.
	probeEvery = 12
	// Attack mode begins with this many seats, if the upstream has shown no limit.
	firstSeats = 64
	// Fewer strangers than this take turns without holding up a newcomer.
	leastCrowd = 4
)

// Request is one request's way through a Queue.
type Request struct {
	Place
	Route Route

	// load is how many requests the upstream had, with this one. counted means that it is one of them.
	load                       int
	counted, longPoll, probing bool
	// seatedAt is zero until it gets a seat, and after its answer.
	seatedAt time.Time
}

// Cost is how long such a request takes on a quiet upstream.
func (r *Request) Cost() time.Duration { return r.cost }

// Queue stands in front of one upstream. It lets everything through until responses are late for
// their routes because too many are asked for. Then it finds how many the upstream can work on at once,
// and has the rest wait here. It is safe for concurrent use, and the zero Queue is ready.
type Queue struct {
	mu        sync.Mutex
	baselines baselines
	// typical is what recent requests cost.
	typical time.Duration
	load    int
	window  window
	// firstSlow is the latency that began an unbroken run of slow responses, or zero.
	firstSlow time.Duration

	// seats is zero while the queue is dormant.
	seats  int
	seated []*Request
	lines  lines
	probe  probe
	// deflected are the latest to have been.
	deflected   [leastCrowd]Key
	deflections uint
	// These are zero unless responses have been late, or a line has stood, since then.
	lateSince, lineSince           time.Time
	strainedAt, crowdedAt, sweptAt time.Time
}

// Enter reports whether the request may go at once. If not, fill in its Key and Class, and call Join.
func (q *Queue) Enter(r *Request) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.baselines.of(r.Route)
	if r.cost, r.longPoll = cmp.Or(b.mean, unknownCost), b.isLongPoll(); q.seats == 0 {
		q.begin(r)
	}
	return q.seats == 0
}

func (q *Queue) begin(r *Request) {
	if r.counted = !r.longPoll; r.counted {
		q.load++
	}
	r.load = max(1, q.load)
}

// Join puts a request in line. Wait for its Turn, and call Leave whatever happens.
func (q *Queue) Join(now time.Time, r *Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	r.cost = min(r.cost, q.longestSeat())
	r.request = r
	q.lines.join(&r.Place)
	q.dispatch(now)
	q.window.waited = q.window.waited || r.leaf != nil
}

// longestSeat keeps long polls and stalled uploads from holding up the line.
func (q *Queue) longestSeat() time.Duration { return max(time.Second, 8*q.typical) }

// seatLasts is how long a request that has no answer keeps its seat.
func (q *Queue) seatLasts(r *Request) time.Duration {
	switch {
	case r.load == 0:
		// The upstream may work on for a client that has left, and is slower than usual while it is full.
		return min(2*r.cost, q.longestSeat())
	case q.probe.awaitsSlowResponses():
		return max(longPoll, q.longestSeat())
	}
	return q.longestSeat()
}

func (q *Queue) dispatch(now time.Time) {
	q.seated = slices.DeleteFunc(q.seated, func(r *Request) bool { return now.Sub(r.seatedAt) >= q.seatLasts(r) })
	seats := q.openSeats()
	// The extra seats spare all but strangers the wait for a free one.
	extra := max(2, seats/2)
	if q.probe.strict {
		extra = 0
	}
	for q.seats == 0 || len(q.seated) < seats+extra {
		p := q.lines.next(q.seats == 0 || len(q.seated) < seats)
		if p == nil {
			return
		}
		r := p.request
		if q.begin(r); !r.longPoll {
			q.seated, r.seatedAt, r.probing = append(q.seated, r), now, q.probe.on && r.load <= seats
		}
		r.Turn <- true
	}
}

// Leave ends a request's part. latency is the time that the upstream took to answer, or zero if it did not.
func (q *Queue) Leave(now time.Time, r *Request, latency time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if r.leave(); latency > 0 && r.load > 0 {
		q.sample(now, r, latency)
	}
	if r.load = 0; r.counted {
		r.counted, q.load = false, q.load-1
	}
	if r.seatedAt.IsZero() {
		return
	}
	if latency > 0 {
		r.seatedAt = time.Time{} // So long ago that the seat has run out.
	}
	q.dispatch(now)
}

// Deflect notes a request that was answered in the upstream's place. It is demand all the same, unless a few sources make it all.
func (q *Queue) Deflect(key Key) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !slices.Contains(q.deflected[:], key) {
		q.deflected[q.deflections%leastCrowd] = key
		q.deflections++
		q.window.deflected++
	}
}

// Mode says what a Queue may do.
type Mode uint8

// The modes.
const (
	WhenScarce Mode = iota
	Never
	Always
	// Behind means that our own process cannot keep up, which hides what the upstream's latency is.
	Behind
)

// State is how a Queue is doing.
type State struct {
	// Scarce means that more is asked for than the upstream can do.
	Scarce bool
	// Crowded means that a newcomer would have to wait behind many.
	Crowded                     bool
	Waiting, EstablishedWaiting int
}

// Tick is due ten times a second.
func (q *Queue) Tick(now time.Time, mode Mode) State {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w := &q.window; now.Sub(w.began) >= max(shortestWindow, min(4*q.typical, 4*time.Second)) && (w.samples >= leastSamples || q.seats > 0 || now.Sub(w.began) > Calm) {
		q.judge(now, mode)
		q.window = window{began: now, delayBefore: w.delay}
	}
	if q.lines.waiting() == 0 {
		q.lineSince = time.Time{}
	} else if q.lineSince = cmp.Or(q.lineSince, now); now.Sub(q.lineSince) >= lasting {
		q.strainedAt = now
	}
	if mode == Behind && q.load >= firstSeats {
		if q.strainedAt = now; q.seats == 0 {
			q.seats = firstSeats
			q.beginProbe()
		}
	}
	if mode == Always || q.lines.roots[Stranger].sources(leastCrowd) >= leastCrowd {
		q.crowdedAt = now
	}
	if scarce := q.scarce(now); mode == Never || mode != Always && !scarce {
		q.seats, q.probe = 0, probe{}
	} else if q.seats == 0 {
		q.seats = max(q.load, firstSeats)
	}
	if q.dispatch(now); now.Sub(q.sweptAt) >= time.Second {
		q.sweptAt = now
		q.lines.sweep()
	}
	return q.state(now)
}

// State returns how the queue is doing.
func (q *Queue) State(now time.Time) State {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.state(now)
}

func (q *Queue) state(now time.Time) State {
	return State{q.scarce(now), now.Sub(q.crowdedAt) < Calm, q.lines.waiting(), q.lines.roots[Established].waiting}
}

func (q *Queue) scarce(now time.Time) bool { return now.Sub(q.strainedAt) < Calm }
