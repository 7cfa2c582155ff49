package services

import (
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
	"github.com/hv-edge/hv-edge/kernel"
)

// sockets applies the bans and the caps to the sockets of one service. It is safe for concurrent use.
type sockets struct {
	guard   *guard.Guard
	journal *events.Journal
	// where names the service in a sentence.
	service, where string
	// welcome reports whether an address is free of its subnet's cap.
	welcome func(netip.Addr) bool

	mu       sync.Mutex
	byCookie map[uint64]*watched
	round    int
}

type watched struct {
	socket kernel.Socket
	slot   guard.Slot
	// refused means that only observing lets it live.
	refused bool
	opened  time.Time
	round   int
}

func newSockets(g *guard.Guard, j *events.Journal, service, where string) *sockets {
	return &sockets{guard: g, journal: j, service: service, where: where, byCookie: map[uint64]*watched{}}
}

// review takes every socket now open on the watched ports, and destroys all of
// a banned source's, and the newcomers that are over a cap.
func (w *sockets) review(now time.Time, open []kernel.Socket, destroy func([]kernel.Socket) error) error {
	refused := w.judge(now, open)
	if len(refused) == 0 {
		return nil
	}
	if err := destroy(refused); err != nil {
		return fmt.Errorf("connections to watched ports cannot be closed: %w", err)
	}
	w.journal.Totals.Destroyed.Add(uint64(len(refused)))
	return nil
}

func (w *sockets) judge(now time.Time, open []kernel.Socket) (refused []kernel.Socket) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.round++
	for _, socket := range open {
		if s := w.byCookie[socket.Cookie]; s != nil && (!s.refused || w.guard.Observing()) {
			s.socket, s.round = socket, w.round
		}
	}
	// The closed go first, so that their places are free for the new.
	for cookie, s := range w.byCookie {
		if s.round != w.round || w.guard.MustClose(now, &s.slot) {
			w.guard.Undo(now, &s.slot)
			delete(w.byCookie, cookie)
		}
	}
	for _, socket := range open {
		if w.byCookie[socket.Cookie] == nil && !w.admit(now, socket) {
			refused = append(refused, socket)
		}
	}
	return refused
}

func (w *sockets) admit(now time.Time, socket kernel.Socket) bool {
	s := &watched{socket: socket, opened: now, round: w.round}
	verdict := w.guard.Admit(now, guard.Attempt{Addr: socket.Remote.Addr(), Via: guard.Watched, Service: w.service}, &s.slot)
	// Our own table being full is no reason to cut someone else's client.
	if verdict == guard.TableFull || verdict == guard.SubnetFull && w.welcome(s.slot.Addr()) {
		return true
	}
	if s.refused = verdict != guard.Admit; s.refused {
		w.journal.Record(now, s.slot.Source(), events.Refused, verdict.String()+" on "+w.where)
	}
	if s.slot.Held() {
		w.byCookie[socket.Cookie] = s
	}
	return s.slot.Held()
}

// Reports describes the sockets, as of the last review, whose peers are wanted.
func (w *sockets) Reports(wanted func(netip.Addr) bool) (reports []path.Report) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.byCookie {
		if wanted(s.slot.Addr()) {
			sample := path.FromKernel(s.socket.Info)
			reports = append(reports, path.Report{
				Remote: s.socket.Remote, Local: s.socket.Local, Protocol: "tcp", State: "watched", Opened: s.opened,
				Sample: sample, Verdict: sample.Judge(s.slot.Limits()),
			})
		}
	}
	return reports
}

// Len returns how many sockets are watched.
func (w *sockets) Len() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.byCookie)
}
