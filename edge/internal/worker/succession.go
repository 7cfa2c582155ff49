package worker

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/periodic"
)

// A retired worker ends after this long without a connection, by when handshakes that were on their way have arrived.
const quietFor = time.Second

func (w *Worker) handleSuccession() {
	Retire.Handle(w.link, w.retire)
	Held.Handle(w.link, func(ipc.None) (clients []netip.Addr, _ error) {
		for _, c := range w.listener.Conns() {
			clients = append(clients, c.Slot.Addr())
		}
		return clients, nil
	})
	Inherit.Handle(w.link, func(clients []netip.Addr) (ipc.None, error) {
		w.inherited.set(w.guard, clients)
		return ipc.None{}, nil
	})
	Connect.Handle(w.link, func(stream ipc.Attached) {
		if conn, err := openStream(stream); err == nil {
			select {
			case w.streams <- conn:
			default:
				conn.Close()
			}
		}
	})
}

func (w *Worker) retire(ipc.None) (legacy ipc.Attached, err error) {
	if w.duty.Err() == nil {
		w.web.Load().HandOver()
		w.endDuty()
		w.bucket.replace(nil)
		w.OnRetire()
	}
	text, err := json.Marshal(w.guard.Remember(time.Now()))
	if err == nil {
		legacy.FDs, err = ipc.Seal(text)
	}
	return legacy, err
}

// remember takes over what earlier workers knew of each source. A worker serves well enough without that.
func (w *Worker) remember(memories []guard.Memory, legacy ipc.FDs) {
	defer legacy.Close()
	if len(legacy) > 0 {
		text, err := legacy.Read(0, trusting.Bytes)
		if err := errors.Join(err, json.Unmarshal(text, &memories)); err != nil {
			w.log.Warn("scores and known sources did not carry over", "error", err)
		}
	}
	w.guard.Recall(time.Now(), memories)
}

func (w *Worker) endOnceDrained() {
	<-w.duty.Done()
	busyAt := time.Now()
	periodic.Run(w.life, quietFor/10, func(now time.Time) {
		if w.web.Load().Busy() {
			busyAt = now
		} else if now.Sub(busyAt) >= quietFor {
			w.endLife()
		}
	})
}

// inheritedSlots are held for the connections that retired workers still have.
type inheritedSlots struct {
	mu       sync.Mutex
	byClient map[netip.Addr][]*guard.Slot
}

func (s *inheritedSlots) set(g *guard.Guard, clients []netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, next := time.Now(), map[netip.Addr][]*guard.Slot{}
	for _, addr := range clients {
		if old := s.byClient[addr]; len(old) > 0 {
			next[addr], s.byClient[addr] = append(next[addr], old[0]), old[1:]
		} else {
			next[addr] = append(next[addr], g.Inherit(now, addr))
		}
	}
	for _, ended := range s.byClient {
		for _, slot := range ended {
			g.Undo(now, slot)
		}
	}
	s.byClient = next
}

func openStream(stream ipc.Attached) (net.Conn, error) {
	if len(stream.FDs) != 1 {
		stream.FDs.Close()
		return nil, errors.New("no descriptor is left for a connection")
	}
	return ipc.Open(stream.FDs[0], net.FileConn)
}

// Accept returns the next private connection, from the enforcer or from a retired worker.
func (w *Worker) Accept() (net.Conn, error) {
	select {
	case conn := <-w.streams:
		return conn, nil
	case <-w.life.Done():
		return nil, net.ErrClosed
	}
}

// DialSuccessor connects to the Accept of the worker that now serves.
func (w *Worker) DialSuccessor(ctx context.Context) (net.Conn, error) {
	// The enforcer answers only a few calls at once.
	w.dialing.Lock()
	defer w.dialing.Unlock()
	stream, err := Successor.Call(ctx, w.link, ipc.None{})
	if err != nil {
		return nil, err
	}
	return openStream(stream)
}
