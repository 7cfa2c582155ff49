package front

import (
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/journal"
)

// party is whoever answers for what happens: the peer of a connection, or the
// client of one request that a proxy forwards.
type party struct {
	server *Server
	slot   guard.Slot
	ended  atomic.Bool

	// These belong to the watchdog.
	stalled    bool
	reportedAt time.Time
}

// offend scores the source, unless the trouble comes from our own closing.
func (p *party) offend(now time.Time, reason string) {
	if p.ended.Load() {
		return
	}
	p.server.Counters.Offences.Add(1)
	p.record(now, journal.Scored, reason)
	p.server.Guard.Offend(now, &p.slot, reason)
}

func (p *party) record(now time.Time, kind journal.Kind, what string) {
	p.server.Journal.Record(now, p.slot.Limits().Source(p.slot.Addr()), kind, what)
}

// admitted records a refusal, and reports whether to go ahead.
func (p *party) admitted(now time.Time, verdict guard.Verdict) bool {
	if verdict != guard.Admit {
		p.record(now, journal.Refused, verdict.String())
	}
	return p.slot.Held()
}
