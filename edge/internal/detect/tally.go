package detect

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

const (
	// connectionsPerSource is how many connections of one source are told apart at a time.
	connectionsPerSource = 64
	// linesPerConnection keeps a client that always connects from the same port from passing for one connection.
	linesPerConnection = 50
)

// Tally counts each source's recent failures, one for a connection however many lines it logs.
// It is not safe for concurrent use.
type Tally struct {
	window  time.Duration
	sources *cidr.Table[Record]
}

// Record is what a Tally knows of one source.
type Record struct {
	Failures    []time.Time  `json:"failures"`
	Connections []connection `json:"connections"`
}

type connection struct {
	Addr  netip.Addr `json:"address"`
	Name  string     `json:"name"`
	Kind  Kind       `json:"kind"`
	At    time.Time  `json:"at"`
	Lines int        `json:"lines"`
}

// NewTally remembers up to that many sources, beginning with those saved.
func NewTally(window time.Duration, sources int, saved map[netip.Prefix]Record) *Tally {
	t := &Tally{window, cidr.NewTable(sources, cidr.Zero[Record])}
	for source, record := range saved {
		t.sources.Obtain(source, 0).Value = record
	}
	return t
}

// Add takes a finding as of f.At. It reports whether that is news, and how many failures the source now has in the window.
func (t *Tally) Add(source netip.Prefix, f Finding) (news bool, failures int) {
	if f.Kind == Other && t.sources.Find(source) == nil {
		return false, 0
	}
	r := &t.sources.Obtain(source, 0).Value
	r.expire(f.At.Add(-t.window))
	var earlier connection
	if i := slices.IndexFunc(r.Connections, func(c connection) bool { return c.Addr == f.Addr && c.Name == f.Connection }); i >= 0 {
		earlier = r.Connections[i]
		r.Connections = slices.Delete(r.Connections, i, i+1)
	}
	current := earlier
	if news = f.Kind != Other && (f.Kind != earlier.Kind || earlier.Lines >= linesPerConnection); news {
		current = connection{Addr: f.Addr, Name: strings.Clone(f.Connection), Kind: f.Kind, At: f.At}
		if f.Kind == Failure {
			r.Failures = append(r.Failures, f.At)
		} else if i := slices.IndexFunc(r.Failures, earlier.At.Equal); i >= 0 && earlier.Kind == Failure {
			// It was a slip of the finger.
			r.Failures = slices.Delete(r.Failures, i, i+1)
		}
	}
	if current.Lines++; current.Name != "" && !f.Last {
		r.Connections = append(r.Connections[max(0, len(r.Connections)+1-connectionsPerSource):], current)
	}
	return news, len(r.Failures)
}

func (r *Record) expire(before time.Time) {
	r.Failures = slices.DeleteFunc(r.Failures, before.After)
	r.Connections = slices.DeleteFunc(r.Connections, func(c connection) bool { return c.At.Before(before) })
}

// Failures returns how many a source has in the window.
func (t *Tally) Failures(now time.Time, source netip.Prefix) int {
	e := t.sources.Find(source)
	if e == nil {
		return 0
	}
	e.Value.expire(now.Add(-t.window))
	return len(e.Value.Failures)
}

// Forgive clears a source's failures. Further lines of its connections stay no news.
func (t *Tally) Forgive(source netip.Prefix) {
	if e := t.sources.Find(source); e != nil {
		e.Value.Failures = nil
	}
}

// Erase forgets the sources inside prefix.
func (t *Tally) Erase(prefix netip.Prefix) {
	t.sources.Within(prefix, func(e *cidr.Entry[Record]) { e.Value = Record{} })
}

// Save returns a copy of what still counts.
func (t *Tally) Save(now time.Time) map[netip.Prefix]Record {
	saved := map[netip.Prefix]Record{}
	for e := range t.sources.All {
		if r := &e.Value; len(r.Failures)+len(r.Connections) > 0 {
			if r.expire(now.Add(-t.window)); len(r.Failures)+len(r.Connections) > 0 {
				saved[e.Key] = Record{slices.Clone(r.Failures), slices.Clone(r.Connections)}
			}
		}
	}
	return saved
}
