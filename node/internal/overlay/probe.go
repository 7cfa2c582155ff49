package overlay

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
)

const (
	probeWorkers = 4
	probeQueue   = 256
	maxRests     = 8192

	// An id that is probed again and again rests ever longer, so that hints cannot
	// turn us into a source of traffic. An address, which any record can name,
	// always gets the first rest.
	firstRest = 2 * time.Second
	lastRest  = 10 * time.Minute
)

// Hear takes a record at second hand. A new server or address enters the table,
// and is passed on, only once it has answered a Ping.
func (o *Overlay) Hear(record peer.Record) {
	if now := time.Now(); o.probes.due(&record, now) && o.Table.Hear(record, now) {
		o.probes.add(record, now)
	}
}

func (o *Overlay) runProbes(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case hint := <-o.probes.queue:
			o.probe(ctx, hint)
			o.probes.done(&hint)
		}
	}
}

func (o *Overlay) probe(ctx context.Context, hint peer.Record) {
	record, _, err := o.Caller.Ping(ctx, rpc.TargetOf(hint))
	if err != nil || record.Address != hint.Address {
		o.Logger.Debug("peer not confirmed", "peer", hint.Address, "error", err)
		return
	}
	o.confirm(record)
}

func (o *Overlay) confirm(record peer.Record) {
	o.Table.Confirm(record, time.Now())
	o.lost.remove(record.ID)
	select {
	case o.changed <- struct{}{}:
	default:
	}
}

// probes is the queue of hints to call. Past its bounds, hints are dropped.
type probes struct {
	queue chan peer.Record

	mu    sync.Mutex
	rests map[string]rest // by id, and by address
}

type rest struct {
	until  time.Time
	length time.Duration
	queued bool
}

func newProbes() *probes {
	return &probes{queue: make(chan peer.Record, probeQueue), rests: map[string]rest{}}
}

func restKeys(hint *peer.Record) [2]string { return [2]string{string(hint.ID[:]), hint.Address} }

func (p *probes) due(hint *peer.Record, now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rested(hint, now)
}

func (p *probes) rested(hint *peer.Record, now time.Time) bool {
	for _, key := range restKeys(hint) {
		if r := p.rests[key]; r.queued || now.Before(r.until) {
			return false
		}
	}
	return true
}

func (p *probes) add(hint peer.Record, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.rested(&hint, now) || len(p.rests) >= maxRests {
		return
	}
	select {
	case p.queue <- hint:
		keys := restKeys(&hint)
		length := min(max(firstRest, 2*p.rests[keys[0]].length), lastRest)
		p.rests[keys[0]] = rest{until: now.Add(length), length: length, queued: true}
		p.rests[keys[1]] = rest{until: now.Add(firstRest), queued: true}
	default:
	}
}

func (p *probes) done(hint *peer.Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, key := range restKeys(hint) {
		r := p.rests[key]
		r.queued = false
		p.rests[key] = r
	}
}

// forget drops the history of whatever has been left alone for a while.
func (p *probes) forget(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.rests, func(_ string, r rest) bool { return !r.queued && now.Sub(r.until) > lastRest })
}
