package rank

import "time"

// silenceFactor times the spacing, on top of a round trip, is a silence.
const silenceFactor = 4

// Gate decides which reads belong to one burst.
type Gate struct {
	// Length is how long a burst lasts in any case.
	Length time.Duration
	// Spacing is the gap between reads that still counts as prompt.
	Spacing time.Duration
}

// Burst is a run of prompt reads. The first one only starts its clock.
type Burst struct {
	Bytes int
	Span  time.Duration
}

// Cost is in seconds per byte.
func (b Burst) Cost() float64 { return b.Span.Seconds() / float64(max(1, b.Bytes)) }

type read struct {
	at    time.Time
	bytes int
	// The oldest open cookie's age is set against the kernel's RTT. The app RTT
	// would not do: a server that delays every echo inflates both.
	cookieAge, kernelRTT time.Duration
}

type bursts struct {
	start, last      time.Time
	current, largest Burst
}

// add returns how many of the read's bytes can be timed.
func (b *bursts) add(g Gate, r read) (timed int) {
	first, gap := b.last.IsZero(), r.at.Sub(b.last)
	b.last = r.at
	if first {
		b.start = r.at
		return 0
	}
	echoing := r.cookieAge <= r.kernelRTT+g.Spacing && gap <= r.kernelRTT+silenceFactor*g.Spacing
	if r.at.Sub(b.start) > g.Length && gap > g.Spacing && !echoing {
		b.start, b.current = r.at, Burst{}
		return r.bytes
	}
	b.current = Burst{Bytes: b.current.Bytes + r.bytes, Span: r.at.Sub(b.start)}
	if b.current.Bytes > b.largest.Bytes {
		b.largest = b.current
	}
	return r.bytes
}
