package events

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
)

// Problems holds what is wrong right now, by subject, and logs each change once.
type Problems struct {
	Log *slog.Logger

	mu        sync.Mutex
	bySubject map[string]string
}

// Set records err as the state of subject. Nil means that all is well.
func (p *Problems) Set(subject string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old, had := p.bySubject[subject]
	switch {
	case err == nil && had:
		delete(p.bySubject, subject)
		p.Log.Info("problem solved", "was", old)
	case err != nil && err.Error() != old:
		if p.bySubject == nil {
			p.bySubject = map[string]string{}
		}
		p.bySubject[subject] = err.Error()
		p.Log.Error("problem", "error", err)
	}
}

// List returns the problems, sorted.
func (p *Problems) List() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Values(p.bySubject))
}

// Has reports whether something is wrong with subject.
func (p *Problems) Has(subject string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.bySubject[subject] != ""
}
