package guard

import (
	"math"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// Harm is what an offence costs us. Only lenient limits tell the kinds apart.
type Harm uint8

// The kinds.
const (
	// Flood is the work of thousands of requests, which no good traffic makes up for.
	Flood Harm = iota
	// Abusive is a request that the upstream objects to, or one over a rate.
	Abusive
	// Hoarding is a timeout of a source that stalls many connections at once.
	Hoarding
	// Dripping is a request that is begun and not finished, although its path is sound.
	Dripping
	// Wasteful holds a slot for nothing, and no honest client means to.
	Wasteful
	// Odd is cheap to refuse, and old or sloppy software does it.
	Odd
	// Harmless is what anyone's browser does with a wrong link.
	Harmless
)

// share is of the offence score, and cost is in good requests. A response that is never read has earned one.
var harms = [...]struct{ share, cost float64 }{
	Flood: {1, math.Inf(1)}, Abusive: {1, 1}, Hoarding: {1, 2}, Dripping: {0.4, 2}, Wasteful: {0.2, 2}, Odd: {0.05, 0.25}, Harmless: {},
}

const (
	goodwillHalfLife = 5 * time.Minute
	// No past, however good, pays for more than this many offences.
	mostGoodwill = 1000
	// A source is waited for while it stalls at most this fraction of its connections, or two.
	fewStallsDivisor = 10
	// Patience begins to fall at this fraction of the fill where limits tighten.
	patientBelow = 0.7
)

// Weight returns the points that an offence of this kind scores.
func (h Harm) Weight(l *limits.Limits) Weight {
	if l.Lenient {
		return Weight(l.OffenceScore * harms[h].share)
	}
	return Weight(l.OffenceScore)
}

// goodwill counts a source's recent good requests, less what its offences have used.
type goodwill struct {
	amount float64
	at     time.Duration
}

// add reports whether there was enough for a change that is negative.
func (g *goodwill) add(at time.Duration, change float64) bool {
	if elapsed := at - g.at; elapsed >= time.Second {
		g.amount, g.at = g.amount*math.Exp2(-float64(elapsed)/float64(goodwillHalfLife)), at
	}
	if g.amount+change < 0 {
		return false
	}
	g.amount = min(g.amount+change, mostGoodwill)
	return true
}

// Patience is 1 while nothing is scarce, and falls to 0 where limits tighten. Besides slots and
// memory it heeds otherFill, from 0 to 1. It also reports whether the source stalls many connections.
func (g *Guard) Patience(s *Slot, otherFill float64) (patience float64, hoards bool) {
	l, host := s.limits, g.cfg.Limits.Host()
	g.mu.Lock()
	defer g.mu.Unlock()
	hoards = s.counted() && s.source.Value.stalls > max(2, l.ConnectionsPerSource/fewStallsDivisor)
	fill := max(otherFill, float64(g.live)/float64(host.Connections), float64(g.bodyBytes)/float64(host.BodyBytesInFlight))
	if !l.Lenient || fill >= l.TightenAbove {
		return 0, hoards
	}
	return min(1, (1-fill/l.TightenAbove)/(1-patientBelow)), hoards
}
