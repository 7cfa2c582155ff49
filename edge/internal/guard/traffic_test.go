package guard

import (
	"net/netip"
	"sync"
	"testing"
	"time"
)

func (s *fixture) request(slot *Slot, now time.Time) Pace {
	s.MustClose(now, slot)
	s.MaybeBrowser(now, slot)
	pace := s.Request(now, slot)
	s.Served(now, slot, true)
	return pace
}

func (s *fixture) remembered(ms int) (goodwill float64, known bool) {
	for _, m := range s.Remember(at(ms)) {
		goodwill, known = goodwill+m.Goodwill, known || m.Known
	}
	return goodwill, known
}

func TestABusyConnectionDoesNotWaitForTheGuardsLock(t *testing.T) {
	s := newFixture(t, "web", nil)
	slot := s.try(client, 0, Admit)
	first := slot.Limits().KnownAfter
	for range first {
		s.request(slot, at(0))
	}
	s.mu.Lock()
	served := make(chan Pace, 1)
	go func() {
		s.Served(at(5000), slot, false)
		served <- s.request(slot, at(999))
	}()
	select {
	case <-served:
	case <-time.After(time.Minute):
		t.Fatal("the request waits for the guard's lock")
	}
	s.mu.Unlock()
	if goodwill, known := s.remembered(999); goodwill != float64(first+1) || !known {
		t.Errorf("goodwill %v after %d good requests, and known is %v", goodwill, first+1, known)
	}
}

func TestABusyConnectionKeepsItsSourceKnown(t *testing.T) {
	s := newFixture(t, "web", func(s *setup) { s.KnownFor = 3 * time.Second })
	slot := s.try(client, 0, Admit)
	for ms := 0; ms <= 10_000; ms += 100 {
		s.request(slot, at(ms))
		if _, known := s.remembered(ms); ms >= 1000 && (!known || !s.Subject(at(ms), slot.Addr(), false).Known) {
			t.Fatalf("not known at %d", ms)
		}
	}
}

func TestARequestThatOutlivesItsSlotIsNotChargedToTheEntrysNextOwner(t *testing.T) {
	for range 200 {
		s := newFixture(t, "web", func(s *setup) { s.Sources = 1 })
		slot := s.try(client, 0, Admit)
		var late sync.WaitGroup
		late.Go(func() {
			for range 50 {
				s.request(slot, at(0))
			}
		})
		s.Release(at(0), slot)
		next := new(Slot)
		if verdict := s.Admit(at(0), Attempt{Addr: netip.MustParseAddr("203.0.113.9")}, next); verdict != Admit || next.source != slot.source {
			t.Fatalf("%v: the entry was not passed on", verdict)
		}
		late.Wait()
		sources, _ := s.Busiest(at(0), 1)
		if goodwill, _ := s.remembered(0); sources[0].Requests != 0 || goodwill != 0 {
			t.Fatalf("the next owner has %+v, and goodwill %v", sources[0], goodwill)
		}
	}
}
