package upstream

import (
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	pooled = 1024
	// Below the usual servers' keep-alive timeouts, so that we are the side that closes.
	poolIdleTimeout = 50 * time.Second
	// No upstream is taken to close an idle link sooner than this.
	shortestKeepAlive = 50 * time.Millisecond
)

// pool holds idle links, the oldest first.
type pool struct {
	sockets *Sockets

	mu       sync.Mutex
	idle     []*link
	expiring bool
	// survived is the longest rest after which the upstream still kept a link open.
	survived time.Duration
}

// take returns the freshest link that is fit for use, or nil. A request that cannot be
// repeated is lost if the upstream closes at that moment, so it gets a link only after a
// rest well below one that this upstream has been seen to allow.
func (p *pool) take(now time.Time, repeatable bool) *link {
	for l := p.pop(); l != nil; l = p.pop() {
		l.idleFor = now.Sub(l.idleSince)
		open := l.silent()
		if safe := p.learn(l, open); open && l.idleFor < l.keepFor && (repeatable || now.Sub(l.answeredAt) < min(safe, l.keepFor)) {
			return l
		}
		if l.close(); open {
			break
		}
	}
	return nil
}

// learn notes whether l was open after its rest, and returns the rest that was safe until now.
func (p *pool) learn(l *link, open bool) (safe time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	safe = max(shortestKeepAlive, p.survived*3/4)
	if open {
		p.survived = max(p.survived, l.idleFor)
	} else if l.idleFor <= p.survived {
		p.survived = 0
	}
	return safe
}

func (p *pool) pop() (l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		l, p.idle[last], p.idle = p.idle[last], nil, p.idle[:last]
		p.sockets.idle.Add(-1)
	}
	return l
}

// put takes the Keep-Alive header of the link's last response.
func (p *pool) put(l *link, keepAlive string) {
	l.keepFor = poolIdleTimeout
	for parameter := range strings.SplitSeq(keepAlive, ",") {
		if seconds, found := strings.CutPrefix(strings.ToLower(strings.TrimSpace(parameter)), "timeout="); found {
			if timeout, err := time.ParseDuration(strings.Trim(seconds, `"`) + "s"); err == nil {
				l.keepFor = max(timeout/2, timeout-time.Second)
			}
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.sockets.mayRest(len(p.idle)) {
		l.close()
		return
	}
	l.idleSince, p.idle = time.Now(), append(p.idle, l)
	if p.sockets.idle.Add(1); !p.expiring {
		p.expiring = true
		p.sockets.pools.Add(1)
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
			p.sockets.idle.Add(-1)
		}
		return expired
	})
	if p.expiring = len(p.idle) > 0; p.expiring {
		time.AfterFunc(poolIdleTimeout-time.Since(p.idle[0].idleSince), p.expire)
	} else {
		p.sockets.pools.Add(-1)
	}
}
