package web

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/fair"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/periodic"
)

// Scarce names what can run short, as the status does.
var Scarce = [...]string{"connections", "upstream_sockets", "upstream", "node", "handshakes", "cpu"}

const (
	scarceConnections = iota
	scarceSockets
	scarceUpstream
	scarceNode
	scarceHandshakes
	scarceCPU
)

// pressure is what has lately been scarce.
type pressure struct {
	// on is set while anything is, and in attack mode.
	on atomic.Bool
	// queue is that of the default upstream.
	queue fair.Queue
	crowd fair.Crowd

	mu       sync.Mutex
	scarceAt [len(Scarce)]time.Time
	waiting  int
}

func (p *pressure) note(now time.Time, what int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scarceAt[what] = now
}

func (p *pressure) has(now time.Time, what int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A queue has waited for calm already.
	if what == scarceUpstream || what == scarceNode {
		return now.Sub(p.scarceAt[what]) < time.Second
	}
	return now.Sub(p.scarceAt[what]) < fair.Calm
}

// Pressure returns what is scarce now, and how many requests wait for an upstream.
func (s *Server) Pressure(now time.Time) (scarce []string, waiting int) {
	for what, name := range Scarce {
		if s.pressure.has(now, what) {
			scarce = append(scarce, name)
		}
	}
	s.pressure.mu.Lock()
	defer s.pressure.mu.Unlock()
	return scarce, s.pressure.waiting
}

// Crowd returns what the strangers have in common, while there is pressure.
func (s *Server) Crowd(now time.Time) fair.Traits { return s.pressure.crowd.Traits(now) }

func (s *Server) watchPressure(ctx context.Context) {
	p := &s.pressure
	periodic.Run(ctx, 100*time.Millisecond, func(now time.Time) {
		mode := map[guard.Mode]fair.Mode{guard.Observe: fair.Never, guard.Attack: fair.Always}[s.Guard.Mode()]
		if s.backlog.look() {
			p.note(now, scarceCPU)
			mode = cmp.Or(mode, fair.Behind)
		}
		waiting := 0
		for _, q := range append(slices.Clip(s.Sites.Queues()), &p.queue) {
			state := q.Tick(now, mode)
			if waiting += state.Waiting; state.Scarce && q == &p.queue && s.proxy == nil {
				p.note(now, scarceNode)
			} else if state.Scarce {
				p.note(now, scarceUpstream)
			}
		}
		if s.Guard.Usage().Full {
			p.note(now, scarceConnections)
		}
		if s.Sites.Sockets.Fill() >= 1 {
			p.note(now, scarceSockets)
		}
		p.mu.Lock()
		p.waiting = waiting
		p.mu.Unlock()
		scarce, _ := s.Pressure(now)
		p.on.Store(scarce != nil || mode == fair.Always)
		s.Guard.SetPressure(now, p.on.Load())
	})
}
