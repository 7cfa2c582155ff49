package supervisor

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

const (
	// mostWorkers run at once. Another ends the oldest.
	mostWorkers = 8
	noLane      = math.MaxUint8
)

// bind takes each listener from the estate, or else binds it.
func (s *Supervisor) bind() error {
	left := slices.Clone(s.estate.Bindings)
	all := slices.Concat(s.Listen, s.ListenHTTP)
	for n, addr := range all {
		family, plain := listener.Family(addr, all), n >= len(s.Listen)
		var b *listener.Binding
		var err error
		if i := slices.IndexFunc(left, func(b listener.Binding) bool { return b.Asked == addr && b.Family == family }); i >= 0 {
			b, err = copyBinding(left[i], s.HTTP3 && !plain)
			left = slices.Delete(left, i, i+1)
		} else if b, err = listener.Bind(addr, family); errors.Is(err, unix.EADDRINUSE) && slices.ContainsFunc(left, func(b listener.Binding) bool { return b.Addr.Port() == addr.Port() }) {
			err = fmt.Errorf("%w: to move to an address that overlaps the old one, stop the daemon and start it again", err)
		}
		if err != nil {
			return err
		}
		if b.Plain, s.bindings = plain, append(s.bindings, b); s.HTTP3 && !plain {
			// Later there may be no privilege to bind.
			if err := b.BindLanes(mostWorkers); err != nil {
				return err
			}
		}
	}
	return nil
}

// Addrs returns every listener's address, with the port that was bound.
func (s *Supervisor) Addrs() []netip.AddrPort { return slices.Concat(s.Bound()) }

// Bound is Addrs for the listeners with TLS, and those without.
func (s *Supervisor) Bound() (secure, plain []netip.AddrPort) {
	for _, b := range s.bindings {
		if b.Plain {
			plain = append(plain, b.Addr)
		} else {
			secure = append(secure, b.Addr)
		}
	}
	return secure, plain
}

func copyBinding(b listener.Binding, withLanes bool) (*listener.Binding, error) {
	if !withLanes {
		b.Lanes = nil
	}
	fds, err := append(ipc.FDs{b.TCP}, b.Lanes...).Dup()
	if err != nil {
		return nil, err
	}
	b.TCP, b.Lanes = fds[0], fds[1:]
	return &b, nil
}

func (s *Supervisor) closeBindings() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.bindings {
		b.Close()
		b.TCP, b.Lanes = -1, nil
	}
}

// assignLane finds next a UDP socket at each port that no other worker reads.
func (s *Supervisor) assignLane(next *child) error {
	if children := s.all(); len(children) > mostWorkers {
		s.Logger.Warn("ending the oldest retired worker, with its connections", "workers", len(children))
		children[0].kill(errors.New("too many workers"))
		<-children[0].gone
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var lane byte
	for slices.ContainsFunc(s.children, func(c *child) bool { return c.lane == lane }) {
		lane++
	}
	next.lane = lane
	for _, b := range s.bindings {
		// A worker can shut down the socket that it shares with us.
		if err := unix.Listen(b.TCP, math.MaxInt32); err != nil {
			return fmt.Errorf("listen on %v: %w", b.Addr, err)
		}
	}
	return nil
}

// steer sends QUIC packets to the worker that has their connection.
func (s *Supervisor) steer() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		return nil
	}
	var retired []byte
	for _, c := range s.children {
		if c != s.current && c.lane != noLane {
			retired = append(retired, c.lane)
		}
	}
	for _, b := range s.bindings {
		err = errors.Join(err, b.Steer(s.current.lane, retired))
	}
	return err
}

func (s *Supervisor) opening(lane byte) worker.Opening {
	s.mu.Lock()
	defer s.mu.Unlock()
	o := worker.Opening{HTTP3: s.HTTP3, Lane: lane, ResetKey: s.resetKey, Backlog: s.current == nil && s.hadWorker}
	o.Addrs, o.PlainAddrs = s.Bound()
	for _, b := range s.bindings {
		if o.FDs = append(o.FDs, b.TCP); s.HTTP3 && !b.Plain {
			o.FDs = append(o.FDs, b.Lanes[lane])
		}
	}
	if o.Backlog {
		for e := range s.known.All {
			o.Known = append(o.Known, guard.Memory{Source: e.Key, Known: true, Ago: time.Since(s.began) - e.Seen})
		}
	}
	return o
}
