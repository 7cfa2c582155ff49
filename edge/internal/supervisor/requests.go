package supervisor

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

// These bound what all workers together can ask for, however often they are replaced.
const (
	bansPerSecond, bansAtOnce = 1000, 5000
	longestAskedBan           = 365 * 24 * time.Hour

	longestValidation, validationEvery, validationsAtOnce = 2 * time.Minute, 10 * time.Minute, 8
)

// handleRequests is all that a worker can have the enforcer do.
func (c *child) handleRequests() {
	s := c.owner
	whenEnlisted(c, worker.Ban, c.ban)
	whenEnlisted(c, worker.Known, s.addKnown)
	whenEnlisted(c, worker.Flow, c.changeFlow)
	whenEnlisted(c, worker.Events, func(tallies []events.Tally) {
		for i := range tallies {
			tallies[i].What = bans.CleanReason(tallies[i].What)
		}
		s.Journal.Merge(time.Now(), tallies)
	})
	whenEnlisted(c, worker.Validation, func(pending bool) { s.validation.set(s.Enforcer, pending && s.permits.Load().orders) })
	worker.ReadFile.Handle(c.link, s.readFile)
	worker.OpenAccessLog.Handle(c.link, s.openAccessLog)
	worker.Status.Handle(c.link, func(ipc.None) ([]byte, error) { return s.Status(), nil })
	worker.Successor.Handle(c.link, func(ipc.None) (stream ipc.Attached, err error) {
		ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
		defer cancel()
		if s.serving() == c {
			return stream, errors.New("this worker has no successor")
		}
		stream.FDs, err = s.connect(ctx)
		return stream, err
	})
}

func whenEnlisted[In any](c *child, notice ipc.Notice[In], receive func(In)) {
	notice.Handle(c.link, func(in In) {
		if c.owner.messages.Add(1); c.enlisted.Load() {
			receive(in)
		}
	})
}

func (c *child) ban(r bans.Request) {
	s, now := c.owner, time.Now()
	if !r.Source.IsValid() {
		return
	}
	made, err := s.grantBan(now, r)
	if s.bans.made.Add(uint64(len(made))); err == nil {
		return
	}
	if errors.Is(err, bans.ErrFull) {
		s.bans.unrecorded.Add(1)
	} else if !errors.Is(err, bans.ErrAlreadyBanned) {
		s.bans.denied.Add(1)
	}
	// The worker refuses the source meanwhile, and must hear that it should not.
	if c.withdrawals.Allow() {
		c.feed.Add(r.Source.Masked())
		c.rouse()
	}
}

var errDenied = errors.New("a worker may not ask for that ban")

func (s *Supervisor) grantBan(now time.Time, r bans.Request) ([]bans.Ban, error) {
	addr := cidr.Canonical(r.Source.Addr())
	l, permitted := s.Limits.For(addr), s.permits.Load()
	wide := permitted.subnets && r.Source == l.Subnet(addr) && len(r.Except) <= bans.MostExcepted
	// Each exception splits a subnet's ban into more pieces.
	pieces := 1 + len(r.Except)*(l.Source(addr).Bits()-r.Source.Bits())
	if r.Source != l.Source(addr) && !wide || s.Allowed.Match(now, r.Source).Kind != bans.NotAllowed || !s.banRate.AllowN(now, pieces) {
		return nil, errDenied
	}
	r.LeastRung, r.Soft = min(max(r.LeastRung, 1), l.ScoreRung), r.Soft && l.SoftBan > 0
	if r.For = min(max(r.For, 0), longestAskedBan); !s.TrustLengths && !permitted.allowLength(r.For) {
		r.For = 0
	}
	for i := range r.Cause.Offences {
		// A date that cannot be printed would break off every answer that holds it.
		if at := &r.Cause.Offences[i].Time; at.After(now) || now.Sub(*at) > longestAskedBan {
			*at = now.UTC().Truncate(time.Second)
		} else {
			*at = at.UTC()
		}
	}
	return s.Table.AutoBan(now, r, l)
}

func (s *Supervisor) addKnown(addr netip.Addr) {
	if addr = cidr.Canonical(addr); !addr.IsValid() {
		return
	}
	now, l := time.Now(), s.Limits.For(addr)
	s.mu.Lock()
	s.known.Obtain(l.Source(addr), now.Sub(s.began))
	s.mu.Unlock()
	// A worker says it again after a tenth of the time.
	s.AddKnown(l.Source(addr), now.Add(l.KnownFor+l.KnownFor/10))
}

func (c *child) changeFlow(change worker.FlowChange) {
	s, host := c.owner, c.owner.Limits.Host()
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, has := c.flows[change.Flow]; has && !change.Proven {
		s.endFlow(c, change.Flow)
	} else if change.Proven && change.Remote.IsValid() && len(c.flows) < host.Connections+host.Handshakes {
		c.flows[change.Flow] = struct{}{}
		s.SetFlow(change.Flow, true)
	}
}

// endFlow needs the lock. One client's socket can hold connections to two workers.
func (s *Supervisor) endFlow(c *child, flow guard.Flow) {
	delete(c.flows, flow)
	if !slices.ContainsFunc(s.children, func(other *child) bool { _, has := other.flows[flow]; return has }) {
		s.SetFlow(flow, false)
	}
}
