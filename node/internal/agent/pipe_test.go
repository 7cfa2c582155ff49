package agent

import (
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/rank"
)

// line is the path to a test peer.
type line struct {
	rtt  time.Duration
	rate float64 // bytes a second
	loss float64 // the share of segments that are sent twice
}

const retransmitTimeout = 200 * time.Millisecond

type segment struct {
	data []byte
	due  time.Time
}

// pipeEnd is one end of a connection in memory, with a line's delay, rate and loss.
type pipeEnd struct {
	net.Conn // for its type: what is not defined below is never called
	line
	remote  netip.AddrPort
	in, out chan segment
	closed  chan struct{}
	close   func()
	losses  *atomic.Uint32
	unread  []byte

	mu   sync.Mutex
	busy time.Time
	dice *rand.Rand
}

func newPipe(l line, server netip.AddrPort, seed uint64) (near, far *pipeEnd) {
	up, down, closed, losses := make(chan segment, 256), make(chan segment, 2048), make(chan struct{}), new(atomic.Uint32)
	shut := sync.OnceFunc(func() { close(closed) })
	end := func(in, out chan segment, side uint64) *pipeEnd {
		return &pipeEnd{line: l, remote: server, in: in, out: out, closed: closed, close: shut, losses: losses, dice: rand.New(rand.NewPCG(seed, side))}
	}
	return end(down, up, 0), end(up, down, 1)
}

// Write cuts segments of 10 ms, or of one packet on a narrow line.
func (p *pipeEnd) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for part := range slices.Chunk(data, max(1460, int(p.rate/100))) {
		if !p.send(part) {
			return 0, net.ErrClosed
		}
	}
	return len(data), nil
}

func (p *pipeEnd) send(data []byte) bool {
	if now := time.Now(); p.busy.Before(now) {
		p.busy = now
	}
	p.busy = p.busy.Add(time.Duration(float64(len(data)) / p.rate * float64(time.Second)))
	due := p.busy.Add(p.rtt / 2)
	if p.dice.Float64() < p.loss {
		due = due.Add(p.rtt + retransmitTimeout)
		p.losses.Add(1)
	}
	select {
	case p.out <- segment{slices.Clone(data), due}:
		return true
	case <-p.closed:
		return false
	}
}

func (p *pipeEnd) Read(into []byte) (int, error) {
	if len(p.unread) == 0 {
		var next segment
		select {
		case next = <-p.in:
		case <-p.closed:
			return 0, io.EOF
		}
		select {
		case <-time.After(time.Until(next.due)):
			p.unread = next.data
		case <-p.closed:
			return 0, io.EOF
		}
	}
	n := copy(into, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

func (p *pipeEnd) Close() error                     { p.close(); return nil }
func (p *pipeEnd) RemoteAddr() net.Addr             { return net.TCPAddrFromAddrPort(p.remote) }
func (p *pipeEnd) SetWriteDeadline(time.Time) error { return nil }
func (p *pipeEnd) Path() rank.Path                  { return rank.Path{RTT: p.rtt, Losses: p.losses.Load()} }
