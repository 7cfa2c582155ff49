package services

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
	"github.com/hv-edge/hv-edge/kernel"
)

const (
	// Reading a socket takes some microseconds. Beside slots, these pauses for each keep
	// polling to a fraction of a percent of a core, or a few percent while bans keep coming.
	idlePause, busyPause = 6 * time.Millisecond, 200 * time.Microsecond
	// Beyond this many a second, sockets close unreported for a while, since a report costs the kernel more than a slot.
	closingsPerSecond, closingsPause = 1000, 30 * time.Second
	// clientMemory is how long a connection vouches for its source's lines in the log.
	clientMemory = time.Hour
)

// poll closes the sockets of whoever is banned, and those over a cap that the kernel has missed.
func (w *Watcher) poll(now time.Time) {
	for _, s := range w.services {
		if s.guard != w.Guard {
			s.guard.SetMode(w.Guard.Mode())
		}
	}
	open, err := kernel.Sockets(slices.Collect(maps.Keys(w.byPort)))
	if err == nil {
		byService := map[*service][]kernel.Socket{}
		for _, socket := range slices.DeleteFunc(open, w.accepted) {
			s := w.byPort[socket.Local.Port()]
			byService[s] = append(byService[s], socket)
			w.see(now, s, socket.Remote.Addr())
		}
		for _, s := range w.services {
			err = errors.Join(err, s.sockets.review(now, byService[s], kernel.DestroySockets))
		}
	}
	w.Problems.Set("watched ports", err)
	w.nextPoll, w.mayPoll, w.pollWanted = now.Add(time.Duration(len(open))*idlePause), now.Add(time.Duration(len(open))*busyPause), false
}

// refresh looks at the open connections again, unless that has just been done.
func (w *Watcher) refresh(now time.Time) {
	w.readClosings(now)
	if w.noSlots != nil || !now.Before(w.mayPoll) {
		w.poll(now)
	}
	if !now.Before(w.mayWalk) {
		w.walk(now)
	}
}

func (w *Watcher) readClosings(now time.Time) {
	if w.closings == nil {
		return
	}
	reports := 0
	err := w.closings.Drain(func(socket kernel.Socket) {
		reports++
		s := w.byPort[socket.Local.Port()]
		if s == nil || w.accepted(socket) {
			return
		}
		w.see(now, s, socket.Remote.Addr()).Value = closed{now, socket.Info.RTT, socket.Info.Retransmits}
		// The slots count all but these.
		if w.noSlots != nil || socket.Remote.Addr().IsLoopback() {
			s.figures.Connections++
		}
	})
	switch paused := !w.pausedUntil.IsZero(); {
	case paused && now.After(w.pausedUntil):
		w.pausedUntil, err = time.Time{}, w.closings.Pause(false)
	case !paused && w.noSlots == nil && float64(reports) > closingsPerSecond*min(w.Every, time.Second).Seconds():
		w.pausedUntil, err = now.Add(closingsPause), w.closings.Pause(true)
	}
	w.Problems.Set("closed connections", err)
}

// see notes that the kernel has shown us a connection.
func (w *Watcher) see(now time.Time, s *service, addr netip.Addr) *cidr.Entry[closed] {
	if w.Allowed.Trusts(now, addr) {
		s.proxySeen = now
	}
	return s.clients.Obtain(s.guard.Source(addr), now.Sub(w.started))
}

// Reports describes the open connections whose peers are wanted.
func (w *Watcher) Reports(wanted func(netip.Addr) bool) (reports []path.Report) {
	if len(w.services) == 0 {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.refresh(time.Now())
	for _, s := range w.services {
		reports = append(reports, s.reports(wanted)...)
	}
	return reports
}

func (s *service) reports(wanted func(netip.Addr) bool) []path.Report {
	reports := s.sockets.Reports(wanted)
	for _, r := range s.forwarded {
		if wanted(r.Remote.Addr()) {
			reports = append(reports, r)
		}
	}
	return reports
}

// accepted reports whether the socket is one of our own listeners', and so holds a slot already.
func (w *Watcher) accepted(s kernel.Socket) bool {
	return slices.ContainsFunc(w.Addrs, func(l netip.AddrPort) bool {
		wildcard := l.Addr().IsUnspecified() && (l.Addr().Is6() || s.Local.Addr().Is4())
		return l == s.Local || wildcard && l.Port() == s.Local.Port()
	})
}
