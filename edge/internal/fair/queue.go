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
	// Lateness, or a line, must last this long to be pressure. It ends after Calm without either.
	lasting = time.Second
	Calm    = 15 * time.Second
	// The upstream gets this much more than it can work on at once, so that it is never idle.
	headroom = 1.25
	// One window in this many has half the seats, to see the upstream without a queue.
	probeEvery = 10
	// Attack mode begins with this many seats, if the upstream has shown no limit.
	firstSeats = 64
)

// Request is one request's way through a Queue.
type Request struct {
	Place
	Route Route

	// load is how many requests the upstream had, with this one. counted means that it is one of them.
	load             int
	counted, probing bool
	// seatedAt is zero unless it has a seat.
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

	// seats is zero while the queue is dormant.
	seats   int
	seated  []*Request
	lines   lines
	windows int
	// These are zero unless responses have been late, or a line has stood, since then.
	lateSince, lineSince time.Time
	strainedAt, sweptAt  time.Time
}

// window sums up the latest responses.
type window struct {
	began                      time.Time
	samples, late, deflected   int
	latency, lateLatency, cost time.Duration
	waited                     bool
}

// Enter reports whether the request may go at once. If not, fill in its Key and Class, and call Join.
func (q *Queue) Enter(r *Request) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.baselines.of(r.Route)
	if r.cost = cmp.Or(b.mean, unknownCost); q.seats == 0 {
		q.begin(r)
	}
	return q.seats == 0
}

func (q *Queue) begin(r *Request) {
	if r.counted = r.cost < longPoll; r.counted {
		q.load++
	}
	r.load = q.load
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

func (q *Queue) probing() bool { return q.windows%probeEvery == probeEvery-1 }

func (q *Queue) dispatch(now time.Time) {
	seats := q.seats
	if q.probing() {
		seats = max(1, seats/2)
	}
	// The extra seats spare all but strangers the wait for a free one.
	for q.seats == 0 || len(q.seated) < seats+max(2, seats/2) {
		p := q.lines.next(q.seats == 0 || len(q.seated) < seats)
		if p == nil {
			return
		}
		r := p.request
		q.begin(r)
		q.seated, r.seatedAt, r.probing = append(q.seated, r), now, q.probing() && len(q.seated) < seats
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
	if latency == 0 && r.seatedAt.Add(r.cost).Sub(now) > shortestWindow/2 {
		// The upstream may work on for a client that has left, so the seat stays taken for that long.
		r.seatedAt = r.seatedAt.Add(r.cost - q.longestSeat())
	} else if !r.seatedAt.IsZero() {
		r.seatedAt, q.seated = time.Time{}, slices.DeleteFunc(q.seated, func(other *Request) bool { return other == r })
		q.dispatch(now)
	}
}

func (q *Queue) sample(now time.Time, r *Request, latency time.Duration) {
	b, w, load := q.baselines.of(r.Route), &q.window, max(r.load, q.load)
	isNew := b == &q.baselines.other
	queued := b.samples > 0 && !b.usual(load) && b.explains(latency, q.typical, load)
	if r.counted && b.samples > 0 {
		cost := min(b.mean, latency, q.longestSeat())
		w.samples, w.latency, w.cost = w.samples+1, w.latency+min(latency, q.longestSeat()*8), w.cost+cost
		if q.typical += (cost - q.typical) / 16; queued && latency > b.lateAbove() {
			w.late, w.lateLatency = w.late+1, w.lateLatency+min(latency, q.longestSeat()*8)
		}
	}
	if isNew && q.seats == 0 {
		q.baselines.add(r.Route).learn(now, latency, load, true)
	}
	// One slow page must not hide lateness on all the routes that are new.
	if isNew && b.samples > 0 {
		latency = min(latency, 2*b.lateAbove())
	}
	switch {
	case isNew && b.samples == 0 && latency >= longPoll:
	case q.seats == 0 || b.samples == 0:
		b.learn(now, latency, load, !queued)
	case r.probing:
		b.move(latency, 1.0/4)
	}
}

// Deflect notes a request that was answered in the upstream's place. It is demand all the same.
func (q *Queue) Deflect() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.window.deflected++
}

// Mode says what a Queue may do.
type Mode uint8

// The modes.
const (
	WhenScarce Mode = iota
	Never
	Always
)

// State is how a Queue is doing.
type State struct {
	// Scarce means that more is asked for than the upstream can do.
	Scarce bool
	// Seats is zero while the queue is dormant.
	Seats, Waiting, EstablishedWaiting int
}

// Tick is due ten times a second.
func (q *Queue) Tick(now time.Time, mode Mode) State {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w := &q.window; now.Sub(w.began) >= max(shortestWindow, min(4*q.typical, 4*time.Second)) && (w.samples >= leastSamples || q.seats > 0 || now.Sub(w.began) > Calm) {
		q.judge(now, mode)
		q.window = window{began: now}
	}
	if q.lines.waiting() == 0 {
		q.lineSince = time.Time{}
	} else if q.lineSince = cmp.Or(q.lineSince, now); now.Sub(q.lineSince) >= lasting {
		q.strainedAt = now
	}
	if scarce := q.scarce(now); mode == Never || mode == WhenScarce && !scarce {
		q.seats, q.windows = 0, 0
	} else if q.seats == 0 {
		q.seats = max(q.load, firstSeats)
	}
	q.seated = slices.DeleteFunc(q.seated, func(r *Request) bool {
		if now.Sub(r.seatedAt) >= q.longestSeat() {
			r.seatedAt = time.Time{}
		}
		return r.seatedAt.IsZero()
	})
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
	return State{q.scarce(now), q.seats, q.lines.waiting(), q.lines.roots[Established].waiting}
}

func (q *Queue) scarce(now time.Time) bool { return now.Sub(q.strainedAt) < Calm }

// judge ends a window.
func (q *Queue) judge(now time.Time, mode Mode) {
	w := &q.window
	// By Little's law, this is how many requests the upstream was working on, as opposed to holding.
	span := float64(now.Sub(w.began))
	enough := int(headroom*float64(w.cost)/span) + 1
	if q.seats == 0 {
		if 3*w.late < w.samples || 4*w.lateLatency <= 3*w.latency || q.load < leastSamples {
			q.lateSince = time.Time{}
		} else if q.lateSince = cmp.Or(q.lateSince, now); now.Sub(q.lateSince) >= lasting/2 {
			if q.lateSince, q.strainedAt = (time.Time{}), now; mode != Never {
				q.seats = max(2, enough)
			}
		}
		return
	}
	if float64(w.deflected)*float64(q.typical)/span >= float64(min(q.seats, 2*enough))/2 {
		q.strainedAt = now
	}
	inflated := float64(w.latency) > 1.1*headroom*float64(w.cost)
	switch probed := q.probing(); {
	case probed || w.samples == 0 && !w.waited:
	case inflated:
		q.seats = max(2, enough, q.seats/2)
	case w.waited && w.samples > 0:
		q.seats = max(enough, q.seats+1+q.seats/8)
	}
	q.windows++
}
