package events

import (
	"net/netip"
	"time"
)

// Between two takings, events beyond this many kinds and sources are summed under no source.
const mostTallies = 4096

// Tally is an event of a source, summed for the journal of another process.
type Tally struct {
	Source netip.Prefix
	Kind   Kind
	What   string
	Count  int
}

// KeepTallies makes the journal sum its events for TakeTallies, instead of remembering them. Call it first.
func (j *Journal) KeepTallies() { j.tallies = map[Tally]int{} }

// tally needs the lock.
func (j *Journal) tally(t Tally) {
	if _, counted := j.tallies[t]; !counted && len(j.tallies) >= mostTallies {
		t = Tally{Kind: t.Kind}
	}
	j.tallies[t]++
}

// TakeTallies returns the events since the last call.
func (j *Journal) TakeTallies() (taken []Tally) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for t, count := range j.tallies {
		t.Count = count
		taken = append(taken, t)
	}
	clear(j.tallies)
	return taken
}

// Merge remembers what another journal has tallied, and logged. It skips what no worker's journal makes.
func (j *Journal) Merge(now time.Time, tallies []Tally) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, t := range tallies[:min(len(tallies), mostTallies+int(kindCount))] {
		if t.Kind >= kindCount || t.Kind == Banned || t.Count <= 0 {
			continue
		}
		t.Source = t.Source.Masked()
		if j.subscriber(now, t); t.Source.IsValid() {
			j.sources.Obtain(t.Source, now.Sub(j.start)).Value.remember(Event{Kind: t.Kind, What: t.What, Count: t.Count, Last: now})
		}
	}
}
