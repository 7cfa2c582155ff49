package bans

import (
	"container/heap"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
)

// EventKind says what happened to a ban.
type EventKind uint8

// The kinds of event.
const (
	// Banned is a ban that is new, or has new terms.
	Banned EventKind = iota
	// Lifted is a ban that was removed before its time.
	Lifted
	Expired
)

// Cause is the structured reason for an automatic ban.
type Cause struct {
	// Service is where it happened.
	Service string
	// Rule is what was broken, as a fixed phrase.
	Rule string
	// Evidence is optional, and may hold a client's words.
	Evidence string
	// Offences are the last few that earned the ban, and Known tells that the source had a good record.
	Offences []control.Evidence
	Known    bool
}

// Reason returns the cause as one line of printable text.
func (c Cause) Reason() string {
	if c.Evidence == "" {
		return c.Rule
	}
	return CleanReason(c.Rule + ": " + c.Evidence)
}

// Event is one change to the table. Changes to block lists make none.
type Event struct {
	Kind EventKind
	Ban  Ban
	// Cause is set for a new automatic ban.
	Cause Cause
	// By is the user who lifted a ban.
	By string
}

// Subscribe has receive called with every event from now on, in order. It runs
// under the table's lock, so it must be quick and must not call the table.
func (t *Table) Subscribe(receive func(Event)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subscribers = append(t.subscribers, receive)
}

// Expire makes the events for bans that have run out. A ban ends on time without it.
func (t *Table) Expire(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range t.origins {
		t.retire(now, &t.origins[i])
	}
}

// retire moves the bans that have ended out of current.
func (t *Table) retire(now time.Time, s *originTable) {
	for len(s.current) > 0 && !s.current[0].Running(now) {
		t.emit(Event{Kind: Expired, Ban: s.current[0].Ban})
		heap.Push(&s.ended, heap.Pop(&s.current))
	}
}

func (t *Table) emit(e Event) {
	e.By = t.remover
	for _, receive := range t.subscribers {
		receive(e)
	}
}
