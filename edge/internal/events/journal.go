// Package events keeps what the edge has to report: each source's recent events,
// the totals, and what is wrong now.
package events

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

const (
	rememberedSources = 4096
	eventsPerSource   = 8
	queuedLines       = 256
)

// Kind is a class of event. Each has its own share of the log.
type Kind uint8

// The kinds.
const (
	Refused Kind = iota
	Scored
	Closed
	Banned
	// Waived is a timeout that the path excuses.
	Waived
	kindCount
)

func (k Kind) String() string {
	return [kindCount]string{"refused", "scored", "closed", "banned", "waived"}[k]
}

// Event is something that happened to a source, once or more.
type Event struct {
	Kind  Kind
	What  string
	Count int
	Last  time.Time
}

// Totals count, since start-up, what the guard does not.
type Totals struct {
	Requests, Paid, Delayed, Limited, OverBudget atomic.Uint64
	Offences, Waived, Shed, Destroyed            atomic.Uint64
	Queued, TurnedAway, Challenged               atomic.Uint64
	Retries, HandshakesRefused, ProxyRefused     atomic.Uint64
}

type history struct {
	// events has the latest first.
	events []Event
	logs   [kindCount]struct {
		last     time.Time
		withheld int
	}
}

// Journal remembers what lately happened to each source, and logs it at a rate that
// does not follow an attack's. It is safe for concurrent use, and never waits for the log.
type Journal struct {
	Totals Totals

	start time.Time
	every time.Duration
	lines chan slog.Record

	mu         sync.Mutex
	sources    *cidr.Table[history]
	tallies    map[Tally]int
	subscriber func(time.Time, Tally)
	overall    [kindCount]struct {
		limiter  *rate.Limiter
		withheld int
	}
}

// NewJournal returns an empty journal.
func NewJournal(start time.Time, host limits.Host) *Journal {
	j := &Journal{
		start: start, every: host.LogEvery, lines: make(chan slog.Record, queuedLines),
		subscriber: func(time.Time, Tally) {},
		sources:    cidr.NewTable(rememberedSources, func(h *history) { *h = history{events: h.events[:0]} }),
	}
	for k := range j.overall {
		j.overall[k].limiter = rate.NewLimiter(rate.Limit(host.LogLinesPerSecond), host.LogLinesPerSecond)
	}
	return j
}

// Record notes an event. The details go to the log only.
func (j *Journal) Record(now time.Time, source netip.Prefix, kind Kind, what string, details ...slog.Attr) {
	j.mu.Lock()
	defer j.mu.Unlock()
	h := &j.sources.Obtain(source, now.Sub(j.start)).Value
	if j.tallies != nil {
		j.tally(Tally{Source: source, Kind: kind, What: what})
	} else {
		h.remember(Event{Kind: kind, What: what, Count: 1, Last: now})
		j.subscriber(now, Tally{source, kind, what, 1})
	}

	own, overall := &h.logs[kind], &j.overall[kind]
	if !own.last.IsZero() && now.Sub(own.last) < j.every {
		own.withheld++
		return
	}
	if len(j.lines) == cap(j.lines) || !overall.limiter.AllowN(now, 1) {
		overall.withheld++
		return
	}
	line := slog.NewRecord(now, slog.LevelInfo, kind.String(), 0)
	line.AddAttrs(slog.String("source", source.String()), slog.String("why", what))
	line.AddAttrs(details...)
	if own.withheld > 0 {
		line.AddAttrs(slog.Int("withheld", own.withheld))
	}
	if overall.withheld > 0 {
		line.AddAttrs(slog.Int("withheld_overall", overall.withheld))
	}
	own.last, own.withheld, overall.withheld = now, 0, 0
	j.lines <- line
}

func (h *history) remember(e Event) {
	if i := slices.IndexFunc(h.events, func(old Event) bool { return old.Kind == e.Kind && old.What == e.What }); i >= 0 {
		e.Count += h.events[i].Count
		h.events = slices.Delete(h.events, i, i+1)
	}
	h.events = slices.Insert(h.events[:min(len(h.events), eventsPerSource-1)], 0, e)
}

// Recent returns a source's events, latest first.
func (j *Journal) Recent(source netip.Prefix) []Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	if e := j.sources.Find(source); e != nil {
		return slices.Clone(e.Value.events)
	}
	return nil
}

// Subscribe has receive hear of every event that is remembered. It runs under the journal's lock.
func (j *Journal) Subscribe(receive func(time.Time, Tally)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.subscriber = receive
}

// Forget drops the events of the sources that overlap prefix.
func (j *Journal) Forget(prefix netip.Prefix) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sources.Within(prefix, func(e *cidr.Entry[history]) { e.Value.events = nil })
}

// Run writes the log until ctx ends.
func (j *Journal) Run(ctx context.Context, log *slog.Logger) {
	for {
		select {
		case <-ctx.Done():
			return
		case line := <-j.lines:
			if log.Enabled(ctx, line.Level) {
				_ = log.Handler().Handle(ctx, line) // There is nowhere to report a failing log.
			}
		}
	}
}
