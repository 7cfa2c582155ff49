package fair

import (
	"cmp"
	"time"
)

// window sums up the latest responses.
type window struct {
	began                      time.Time
	samples, late, deflected   int
	latency, lateLatency, cost time.Duration
	// delay is the most that a response took beyond its usual time, and delayBefore that of the window before.
	delay, delayBefore time.Duration
	waited             bool
}

// sample compares a response with its baseline, and learns from it.
func (q *Queue) sample(now time.Time, r *Request, latency time.Duration) {
	b, w, load := q.baselines.of(r.Route), &q.window, max(r.load, q.load)
	isNew, first := b == &q.baselines.other, b.samples == 0
	b.recent += (latency - b.recent) / 16
	slow := !first && latency > b.lateAbove()
	justSlow := slow && !b.explains(latency, q.typical, max(w.delay, w.delayBefore), load)
	// A route first seen under unusual load could take the queue's delay for its own.
	if isNew && (q.seats == 0 && (first || justSlow || b.usual(r.load) || latency <= b.mean) || justSlow && latency >= longPoll) {
		q.baselines.add(r.Route).learn(now, latency, r.load)
	}
	if !slow {
		q.firstSlow = 0
	} else if r.counted {
		q.firstSlow = cmp.Or(q.firstSlow, latency)
	}
	// A queue that formed behind one slow page begins with a jump, and then goes on growing.
	if r.counted && !first && (!justSlow || isNew || latency > 2*q.firstSlow) {
		w.delay = max(w.delay, latency-b.mean)
	}
	if r.counted && !first && !justSlow && !b.isLongPoll() {
		cost := min(b.cost(), q.longestSeat())
		w.samples, w.latency, w.cost = w.samples+1, w.latency+latency, w.cost+cost
		if q.typical += (cost - q.typical) / 16; slow && !b.usual(r.load) {
			w.late, w.lateLatency = w.late+1, w.lateLatency+latency
		}
	}
	if backlog := &q.probe.backlog; backlog.load > 0 && r.counted && !r.probing {
		backlog.samples++
		backlog.mean += (latency - backlog.mean) / time.Duration(backlog.samples)
	}
	// One slow page must not hide lateness on all the routes that are new.
	if isNew {
		latency = min(latency, longPoll/3)
	}
	switch {
	case r.probing && !first && (!justSlow || latency < longPoll):
		q.probe.samples, q.probe.latency, q.probe.expected = q.probe.samples+1, q.probe.latency+latency, q.probe.expected+b.mean
		// All weigh the same, because the slowest come back last.
		b.probed++
		if b.move(latency, 1/float64(2+b.probed)); latency < longPoll {
			b.avoidLongPoll()
		}
	case justSlow && q.seats == 0:
		b.move(latency, 1.0/4)
	case q.seats == 0 || first:
		b.learn(now, latency, r.load)
	}
}

// judge ends a window, and sets the number of seats by it.
func (q *Queue) judge(now time.Time, mode Mode) {
	w := &q.window
	// By Little's law, this is how many requests the upstream was working on, as opposed to holding.
	span := float64(now.Sub(w.began))
	enough := int(headroom*float64(w.cost)/span) + 1
	if q.seats == 0 {
		if 3*w.late < w.samples || 4*w.lateLatency <= 3*w.latency || q.load < leastSamples {
			q.lateSince = time.Time{}
		} else if q.lateSince = cmp.Or(q.lateSince, now); now.Sub(q.lateSince) >= lasting/2 || q.load >= firstSeats && span >= float64(lasting/2) {
			if q.lateSince, q.strainedAt = (time.Time{}), now; mode != Never {
				q.seats = max(2, enough)
				q.beginProbe()
				q.probe.backlog.load = q.load
			}
		}
		return
	}
	if float64(w.deflected)*float64(q.typical)/span >= float64(min(q.seats, 2*enough))/2 {
		q.strainedAt, q.crowdedAt = now, now
	}
	inflated := float64(w.latency) > 1.1*headroom*float64(w.cost)
	switch p := &q.probe; {
	case p.on:
		p.strict = p.strict || q.lines.roots[Established].waiting > 0
		// Slow pages need longer to show themselves.
		if p.windows++; p.samples >= leastSamples || p.windows >= probeEvery && float64(p.windows)*span >= leastSamples*float64(min(p.backlog.mean, longPoll)) {
			q.endProbe()
		}
	case inflated:
		// Only half way, because a window may be slow by chance.
		q.seats = max(2, enough, (q.seats+enough)/2)
		fallthrough
	case w.waited && w.samples == 0:
		// The upstream may have slowed down for a reason of its own.
		if p.windows--; p.windows < 0 {
			q.beginProbe()
			p.unexplained = w.samples == 0
		}
	case w.waited:
		q.seats, p.windows = max(enough, q.seats+1+q.seats/8), p.windows-1
	}
}
