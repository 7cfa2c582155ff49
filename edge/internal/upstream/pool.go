package upstream

import (
	"slices"
	"sync"
	"time"
)

const (
	pooled = 1024
	// Below the usual servers' keep-alive timeouts, so that we are the side that closes.
	poolIdleTimeout = 50 * time.Second
)

// pool holds idle links, the oldest first.
type pool struct {
	mu       sync.Mutex
	idle     []*link
	expiring bool
}

// take returns the freshest link that is fit for use, or nil.
func (p *pool) take() *link {
	for {
		l := p.pop()
		if l == nil || l.silent() {
			return l
		}
		l.close()
	}
}

func (p *pool) pop() (l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		l, p.idle[last], p.idle = p.idle[last], nil, p.idle[:last]
	}
	return l
}

func (p *pool) put(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == pooled {
		l.close()
		return
	}
	l.idleSince, p.idle = time.Now(), append(p.idle, l)
	if !p.expiring {
		p.expiring = true
		time.AfterFunc(poolIdleTimeout, p.expire)
	}
}

func (p *pool) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(l *link) bool {
		expired := time.Since(l.idleSince) >= poolIdleTimeout
		if expired {
			l.close()
		}
		return expired
	})
	if p.expiring = len(p.idle) > 0; p.expiring {
		time.AfterFunc(poolIdleTimeout-time.Since(p.idle[0].idleSince), p.expire)
	}
}
