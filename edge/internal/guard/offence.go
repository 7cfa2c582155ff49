package guard

import (
	"errors"
	"math"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

// Rule names what a client did wrong, in the words that the operator reads.
type Rule string

// The rules that the guard itself applies.
const (
	ConnectionFlood Rule = "connection flood"
	RequestFlood    Rule = "request flood"
)

// Weight is how many points an offence adds to its source's score.
type Weight float64

// BanNow is a weight that bans the source at once, on its next rung.
const BanNow Weight = math.MaxFloat64

// Offence is something that a client did wrong. Its address must be proven.
type Offence struct {
	Addr netip.Addr
	// Proxied means that a proxy supplied Addr, which then earns no exemption as loopback.
	Proxied  bool
	Service  string
	Rule     Rule
	Weight   Weight
	Evidence string
}

// Cause returns the offence as the ban table records it.
func (o Offence) Cause() bans.Cause {
	return bans.Cause{Service: o.Service, Rule: string(o.Rule), Evidence: o.Evidence}
}

// Offence describes an offence by the slot's client.
func (s *Slot) Offence(rule Rule, weight Weight, evidence string) Offence {
	return Offence{Addr: s.addr, Proxied: s.proxied, Service: s.service, Rule: rule, Weight: weight, Evidence: evidence}
}

// Report scores an offence, and bans its source if that is one too many. It needs no connection.
func (g *Guard) Report(now time.Time, o Offence) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.report(now, o)
}

func (g *Guard) report(now time.Time, o Offence) {
	id, at := g.identify(now, o.Addr, o.Proxied), g.instant(now)
	// What is still in flight when a ban starts must not count toward the next one.
	if id.class != ordinary || id.blocked != Admit {
		return
	}
	entry := g.sources.Obtain(id.key(), at)
	if entry == nil {
		return
	}
	src, l := &entry.Value, id.limits
	request := bans.Request{Source: entry.Key, Cause: o.Cause(), LeastRung: 1}
	if o.Weight != BanNow {
		src.drain(at, l)
		if src.score += float64(o.Weight); src.score < l.ScoreLimit {
			return
		}
		request.LeastRung = l.ScoreRung
	}
	request.Soft = l.SoftBan > 0 && (at < src.browserUntil || g.isKnown(at, entry.Key, l))
	made, err := g.cfg.Bans.AutoBan(now, request, l)
	if errors.Is(err, bans.ErrFull) {
		// Its attempts stay counted, so a flood goes on being refused.
		g.counts.Unrecorded++
		return
	}
	src.forgive()
	g.counts.Bans += uint64(len(made))
}
