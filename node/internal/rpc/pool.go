package rpc

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/rank"
)

const (
	// idleTime is within stock servers' 8 s limit on waiting for headers.
	idleTime = 5 * time.Second
	// maxLinks is how many servers may be connected before idle ones are closed at once.
	maxLinks       = 64
	maxHeaderBytes = 16 << 10
)

var errSpent = errors.New("the server closed the connection")

// session is an open connection, in any version of HTTP.
type session struct {
	http.RoundTripper
	usable  func() bool
	close   func()
	meter   *rank.Meter          // nil over QUIC
	quicRTT func() time.Duration // nil over TCP
}

// link is a session that the exchanges with one server share.
type link struct {
	*session // set, or else err is, once ready is closed
	err      error
	ready    chan struct{}
	abandon  context.CancelFunc
	to       netip.AddrPort

	// Guarded by the pool.
	opened bool
	users  int
	idle   *time.Timer
}

// pool keeps one link to each server. That of net/http would hide which
// connection carries a request, and cookies must travel on the same one.
type pool struct {
	open func(context.Context, netip.AddrPort) (*session, error)

	mu    sync.Mutex
	links map[netip.AddrPort]*link
}

// take returns an open link, which must be released.
func (p *pool) take(ctx context.Context, to netip.AddrPort) (l *link, reused bool, err error) {
	p.mu.Lock()
	if l = p.links[to]; l != nil && l.opened && !l.usable() {
		p.retire(l)
		l = nil
	}
	if l == nil {
		l = p.dial(ctx, to)
	}
	l.users++
	reused = l.opened
	p.mu.Unlock()

	select {
	case <-l.ready:
		err = l.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		p.release(l)
		return nil, false, err
	}
	return l, reused, nil
}

// dial goes on for as long as anyone waits for the link.
func (p *pool) dial(ctx context.Context, to netip.AddrPort) *link {
	ctx, abandon := context.WithCancel(context.WithoutCancel(ctx))
	l := &link{to: to, ready: make(chan struct{}), abandon: abandon}
	p.links[to] = l
	go func() {
		defer close(l.ready)
		s, err := p.open(ctx, to)
		p.mu.Lock()
		defer p.mu.Unlock()
		if l.session, l.err, l.opened = s, err, err == nil; err != nil || p.links[to] != l {
			p.retire(l)
		}
	}()
	return l
}

func (p *pool) release(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch l.users--; {
	case l.users > 0:
	case !l.opened || p.links[l.to] != l || len(p.links) > maxLinks:
		p.retire(l)
	case l.idle != nil:
		l.idle.Reset(idleTime)
	default:
		l.idle = time.AfterFunc(idleTime, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			if l.users == 0 {
				p.retire(l)
			}
		})
	}
}

// retire gives a link no more users, and closes it if it has none.
func (p *pool) retire(l *link) {
	if p.links[l.to] == l {
		delete(p.links, l.to)
	}
	if l.users > 0 {
		return
	}
	if l.abandon(); l.opened {
		l.opened = false
		go l.close() // which may wait on the network
	}
}

func (p *pool) close() {
	p.mu.Lock()
	var open []*link
	for _, l := range p.links {
		if l.abandon(); l.opened {
			l.opened, open = false, append(open, l)
		}
	}
	clear(p.links)
	p.mu.Unlock()
	for _, l := range open {
		l.close()
	}
}
