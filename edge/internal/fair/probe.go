package fair

import "time"

// probe is a while with half the seats, which shows the upstream without a queue.
type probe struct {
	on bool
	// strict withdraws the extra seats. If established visitors kept them full, the load would never fall.
	strict bool
	// unexplained means that no queue accounted for the responses before it.
	unexplained bool
	// backlog is the load that pressure began with, and its responses so far. Only the first probe has one.
	backlog struct {
		load, samples int
		mean          time.Duration
	}
	// windows counts those since it began, or else until the next.
	windows, samples  int
	latency, expected time.Duration
}

func (p *probe) awaitsSlowResponses() bool { return p.unexplained || p.backlog.load > 0 }

// foundNoQueue reports whether responses took over half as long with few requests as with many.
func (p *probe) foundNoQueue() bool {
	return p.backlog.samples > 0 && 2*p.latency > time.Duration(p.samples)*p.backlog.mean
}

func (q *Queue) beginProbe() {
	q.probe, q.baselines.other.probed = probe{on: true}, 0
	for _, b := range q.baselines.byRoute {
		b.probed = 0
	}
}

func (q *Queue) endProbe() {
	p := &q.probe
	// With one request at a time, or no queue to blame, it is the upstream that has slowed.
	slowed := (q.openSeats() == 1 || p.unexplained || p.foundNoQueue()) && p.latency > 2*p.expected
	fell := 5*p.latency < 4*p.expected
	if slowed || fell {
		q.baselines.guess(float64(p.latency) / float64(p.expected))
	}
	// It gets back only the load that it had: if the few samples mislead, the whole line would swamp it.
	if slowed && p.foundNoQueue() {
		q.seats = max(q.seats, p.backlog.load)
	}
	// The baselines were learned behind a queue if they have just fallen far, and may have further to fall.
	if *p = (probe{}); !fell {
		p.windows = probeEvery
	}
}

func (q *Queue) openSeats() int {
	if q.probe.on {
		return max(1, q.seats/2)
	}
	return q.seats
}
