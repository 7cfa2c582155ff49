package dht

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
	maxBackoffs  = 8192

	// An id that is probed again and again waits ever longer, so that hints cannot
	// turn us into a source of traffic. An address, which any record can name,
	// always gets the first wait.
	firstBackoff = 2 * time.Second
	lastBackoff  = 10 * time.Minute
)

// Hear takes a record from a third party. A new server or address enters the table,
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
	o.wake()
	o.Changed()
}

// probes is the queue of hints to call. Past its bounds, hints are dropped.
type probes struct {
	queue chan peer.Record

	mu       sync.Mutex
	backoffs map[string]backoff // by id, and by address
}

type backoff struct {
	until  time.Time
	length time.Duration
	queued bool
}

func newProbes() *probes {
	return &probes{queue: make(chan peer.Record, probeQueue), backoffs: map[string]backoff{}}
}

func backoffKeys(hint *peer.Record) [2]string { return [2]string{string(hint.ID[:]), hint.Address} }

func (p *probes) due(hint *peer.Record, now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ready(hint, now)
}

func (p *probes) ready(hint *peer.Record, now time.Time) bool {
	for _, key := range backoffKeys(hint) {
		if r := p.backoffs[key]; r.queued || now.Before(r.until) {
			return false
		}
	}
	return true
}

func (p *probes) add(hint peer.Record, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.ready(&hint, now) || len(p.backoffs) >= maxBackoffs {
		return
	}
	select {
	case p.queue <- hint:
		keys := backoffKeys(&hint)
		length := min(max(firstBackoff, 2*p.backoffs[keys[0]].length), lastBackoff)
		p.backoffs[keys[0]] = backoff{until: now.Add(length), length: length, queued: true}
		p.backoffs[keys[1]] = backoff{until: now.Add(firstBackoff), queued: true}
	default:
	}
}

func (p *probes) done(hint *peer.Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, key := range backoffKeys(hint) {
		r := p.backoffs[key]
		r.queued = false
		p.backoffs[key] = r
	}
}

// forgive ends an id's long wait, for a server that says it is back. Its address still has the first wait.
func (p *probes) forgive(record *peer.Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if key := backoffKeys(record)[0]; !p.backoffs[key].queued {
		delete(p.backoffs, key)
	}
}

// forget drops the history of whatever has been left alone for a while.
func (p *probes) forget(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.backoffs, func(_ string, r backoff) bool { return !r.queued && now.Sub(r.until) > lastBackoff })
}
