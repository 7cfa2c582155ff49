package edge

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
)

// problems holds what is wrong right now, by subject, and logs each change once.
type problems struct {
	log *slog.Logger

	mu        sync.Mutex
	bySubject map[string]string
}

// set records err as the state of subject. Nil means that all is well.
func (p *problems) set(subject string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old, had := p.bySubject[subject]
	switch {
	case err == nil && had:
		delete(p.bySubject, subject)
		p.log.Info("problem solved", "was", old)
	case err != nil && err.Error() != old:
		if p.bySubject == nil {
			p.bySubject = map[string]string{}
		}
		p.bySubject[subject] = err.Error()
		p.log.Error("problem", "error", err)
	}
}

func (p *problems) list() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Values(p.bySubject))
}

func (p *problems) has(subject string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.bySubject[subject] != ""
}
