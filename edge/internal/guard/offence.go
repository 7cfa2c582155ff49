package guard

import (
	"cmp"
	"errors"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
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
	Proxied bool
	Service string
	Rule    Rule
	Weight  Weight
	// Evidence becomes part of the ban's reason. Seen is all else that is known, and is cleaned before it is kept.
	Evidence string
	Seen     control.Evidence
	Harm     Harm
	// Order is set if the operator's own rule asks for the ban.
	Order *Order
}

// Order is a ban that holds whatever its source has done before.
type Order struct {
	// For is zero for the ladder's next rung.
	For time.Duration
	// FromPage means that another site's page may have made a browser ask for it, so that it is soft.
	FromPage bool
	// Subnet bans the source's neighbours too, but for those that are known.
	Subnet bool
}

// Cause returns the offence as the ban table records it.
func (o Offence) Cause() bans.Cause {
	return bans.Cause{Service: o.Service, Rule: string(o.Rule), Evidence: o.Evidence}
}

// Witness knows what a client has sent. It is never asked under the guard's lock.
type Witness interface{ Testify() control.Evidence }

// Offence describes an offence by the slot's client.
func (s *Slot) Offence(rule Rule, weight Weight, evidence string) Offence {
	o := Offence{Addr: s.addr, Proxied: s.proxied, Service: s.service, Rule: rule, Weight: weight, Evidence: evidence, Harm: Abusive}
	if s.Witness != nil {
		o.Seen = s.Witness.Testify()
	}
	return o
}

func (o Offence) record(now time.Time) control.Evidence {
	e := o.Seen
	e.Time, e.Service, e.Rule, e.Detail = now.UTC().Truncate(time.Second), o.Service, string(o.Rule), cmp.Or(o.Evidence, e.Detail)
	return bans.CleanEvidence(e)
}

// Report scores an offence, and bans its source if that is one too many. It needs no connection.
// It reports whether the source's good traffic paid for the offence instead.
func (g *Guard) Report(now time.Time, o Offence) (paid bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.report(now, o)
}

func (g *Guard) report(now time.Time, o Offence) (paid bool) {
	id, at := g.identify(now, o.Addr, o.Proxied), g.instant(now)
	// What is still in flight when a ban starts must not count toward the next one.
	if id.class != ordinary || id.blocked != Admit {
		return false
	}
	entry := g.sources.Obtain(id.key(), at)
	if entry == nil {
		return false
	}
	src, l := &entry.Value, id.limits
	if l.Lenient && o.Order == nil && src.addGoodwill(at, -harms[o.Harm].cost) {
		if o.Harm < Odd {
			src.shrink(at, l)
		}
		return true
	}
	request := bans.Request{Source: entry.Key, Cause: o.Cause(), LeastRung: 1}
	// Offences that have been worked off did not earn the next ban.
	if src.drain(at, l); src.score == 0 {
		src.offences = nil
	}
	src.offences = bans.Remember(src.offences, o.record(now))
	if o.Weight != BanNow {
		if src.score += float64(o.Weight); src.score < l.ScoreLimit {
			return false
		}
		request.LeastRung = l.ScoreRung
	}
	request.Cause.Offences, request.Cause.Known = slices.Clone(src.offences), g.isKnown(at, entry.Key, l)
	request.Soft = l.SoftBan > 0 && (src.mayBeBrowser(at) || request.Cause.Known)
	if o.Order != nil {
		request.Soft, request.Lengthens, request.For = l.SoftBan > 0 && o.Order.FromPage, true, o.Order.For
		if o.Order.Subnet {
			g.widen(at, &request, l)
		}
	}
	made, err := g.cfg.Bans.AutoBan(now, request, l)
	if errors.Is(err, bans.ErrFull) {
		// Its attempts stay counted, so a flood goes on being refused.
		g.counts.Unrecorded++
		return false
	}
	src.forgive()
	g.counts.Bans += uint64(len(made))
	return false
}

// widen makes a request cover its source's subnet, unless too many in it are known.
func (g *Guard) widen(at time.Duration, request *bans.Request, l *limits.Limits) {
	subnet := l.Subnet(request.Source.Addr())
	var known []netip.Prefix
	g.known.Within(subnet, func(e *cidr.Entry[knownSource]) {
		if g.isKnown(at, e.Key, l) {
			known = append(known, e.Key)
		}
	})
	if len(known) <= bans.MostExcepted {
		request.Source, request.Except = subnet, known
	}
}
