// Package listener admits connections and enforces their timeouts. It reads no
// protocol but PROXY: a [Service] takes over each socket that is admitted.
package listener

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
)

// Config is what a Listener works with.
type Config struct {
	Limits  *limits.Live
	Guard   *guard.Guard
	Journal *events.Journal
	Logger  *slog.Logger
	// OtherFill, if set, says how full something is that requests hold besides slots, from 0 to 1.
	OtherFill func() float64
}

// Service is what runs on a port.
type Service struct {
	Name string
	// ProxyProtocol admits only trusted proxies, and takes each connection's client from a PROXY header.
	ProxyProtocol bool
	// Screen, if set, may look at a socket before admission. It then reports true,
	// and later either closes the socket or calls proceed.
	Screen func(sock Socket, proceed func(Socket)) bool
	// Serve takes over an admitted socket, on a goroutine of its own.
	Serve func(*Client, *TCPLink)
}

// Listener holds the connections of every service. It is safe for concurrent use.
type Listener struct {
	Config

	tasks        sync.WaitGroup
	stopping     atomic.Bool
	pauses       pauseDetector
	shedder      shedder
	proxyHeaders *semaphore.Weighted
	acceptLog    rate.Sometimes

	mu    sync.Mutex
	conns map[*Conn]struct{}
}

// New returns a listener that has no connections yet.
func New(cfg Config) *Listener {
	return &Listener{
		Config:       cfg,
		proxyHeaders: semaphore.NewWeighted(int64(cfg.Limits.Host().ProxyHeaders)),
		acceptLog:    rate.Sometimes{Interval: cfg.Limits.Host().LogEvery},
		conns:        map[*Conn]struct{}{},
	}
}

// Admit is the one way in: for TCP, for QUIC, and for a request that a proxy
// forwards. It returns nil, having allocated nothing, if the client is refused.
func (l *Listener) Admit(now time.Time, service *Service, addr netip.Addr, via guard.Via) (*Client, guard.Verdict) {
	if via != guard.Forwarded {
		// Accepting may wake before the watchdog does.
		l.noticePause(now)
		l.makeRoom(now, addr)
	}
	var slot guard.Slot
	verdict := l.Guard.Admit(now, guard.Attempt{Addr: addr, Via: via, Service: service.Name}, &slot)
	if verdict != guard.Admit {
		l.Journal.Record(now, slot.Source(), events.Refused, verdict.String())
	}
	if !slot.Held() {
		return nil, verdict
	}
	return &Client{listener: l, Slot: slot, scores: verdict == guard.Admit}, verdict
}

// CloseBanned ends the connections and forwarded requests of every source that is now banned.
func (l *Listener) CloseBanned() {
	now := time.Now()
	for _, c := range l.Conns() {
		if l.Guard.MustClose(now, &c.Slot) || c.movedToBanned(now) {
			c.Cut(now, SourceBanned)
		}
		for _, r := range c.Session.Requests() {
			if l.Guard.MustClose(now, &r.Client().Slot) && !r.Ending(now) {
				r.Abort(now, SourceBanned)
			}
		}
	}
}

// Conns returns the open connections.
func (l *Listener) Conns() []*Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.AppendSeq(make([]*Conn, 0, len(l.conns)), maps.Keys(l.conns))
}

// Len returns how many connections are open.
func (l *Listener) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.conns)
}

// Reports describes the connections whose peers are wanted.
func (l *Listener) Reports(wanted func(netip.Addr) bool) (reports []path.Report) {
	for _, c := range l.Conns() {
		if wanted(c.Slot.Addr()) {
			sample := c.Link.Sample()
			r := path.Report{Remote: c.Remote, Local: c.Local, Opened: c.opened, Sample: sample, Verdict: sample.Judge(c.Slot.Limits())}
			r.Protocol, r.State = c.Session.State()
			reports = append(reports, r)
		}
	}
	return reports
}

// Stop refuses further connections. From here on, no one is scored for leaving.
func (l *Listener) Stop() { l.stopping.Store(true) }

// Stopping reports whether Stop was called.
func (l *Listener) Stopping() bool { return l.stopping.Load() }

// Drain waits until no request is in flight or grace ends, and then closes every
// connection. Call it after Stop, once Accept has returned.
func (l *Listener) Drain(grace context.Context) {
	busy := func(c *Conn) bool { return c.Session.IdleFor(time.Now()) < watchEvery }
	for grace.Err() == nil && slices.ContainsFunc(l.Conns(), busy) {
		time.Sleep(watchEvery / 10)
	}
	for _, c := range l.Conns() {
		c.Drop(false)
	}
	l.tasks.Wait()
}
