package repair

import (
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// A bucket that was not placed is tried again after 2 s, 4 s and so on, and then left to the sweep.
const firstRetry, maxTries = 2 * time.Second, 10

// job is one bucket's offer.
type job struct {
	id     wire.Hash
	copies int // that are thought to be left; the fewest go first
	due    time.Time
	tries  int // that are left
	failed bool
	// slow lists the bucket's slow keepers. If behind is set, another offer has one of them,
	// so this one serves only the others, and then waits.
	slow   []wire.Hash
	behind bool
}

// queue orders the offers. A slow keeper gets one at a time, which takes none of the workers.
type queue struct {
	wake chan struct{}

	mu      sync.Mutex
	waiting map[wire.Hash]*place
	later   line // the jobs that are not yet due
	// ready holds the others, by the slow keepers that they wait for. Most wait for none.
	ready   map[[bucket.Copies]wire.Hash]*line
	running map[wire.Hash]job
	engaged map[wire.Hash]bool // slow keepers
	working int
	failed  int64 // of those waiting
}

func newQueue() *queue {
	return &queue{
		wake: make(chan struct{}, 1), waiting: map[wire.Hash]*place{}, later: line{order: byDue},
		ready: map[[bucket.Copies]wire.Hash]*line{}, running: map[wire.Hash]job{}, engaged: map[wire.Hash]bool{},
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// add has a bucket offered now. With all its tries it starts afresh, since its keepers may be new.
func (q *queue) add(id wire.Hash, copies, tries int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	j, waiting := q.take(id)
	if now := time.Now(); !waiting || j.due.After(now) {
		j.due = now
	}
	if waiting {
		copies = min(copies, j.copies)
	}
	if tries == maxTries {
		j.slow, j.behind = nil, false
	}
	j.id, j.copies, j.tries = id, copies, max(tries, j.tries)
	q.put(j)
	signal(q.wake)
}

// put has a job wait, where its bucket has none waiting.
func (q *queue) put(j job) {
	p := &place{job: j}
	if q.waiting[j.id] = p; j.failed {
		q.failed++
	}
	if _, running := q.running[j.id]; running {
		return // done puts it again
	}
	if j.due.After(time.Now()) {
		p.join(&q.later)
	} else {
		p.join(q.lineFor(j))
	}
}

func (q *queue) lineFor(j job) *line {
	var key [bucket.Copies]wire.Hash
	if copy(key[:], j.slow); q.ready[key] == nil {
		q.ready[key] = &line{order: byUrgency}
	}
	return q.ready[key]
}

// take removes a bucket's waiting job.
func (q *queue) take(id wire.Hash) (j job, found bool) {
	p := q.waiting[id]
	if p == nil {
		return j, false
	}
	if delete(q.waiting, id); p.failed {
		q.failed--
	}
	p.leave()
	return p.job, true
}

// next starts the most urgent job that can run. With none, it says when one falls due, if ever.
func (q *queue) next(slowKeepers func(wire.Hash) []wire.Hash) (best job, due <-chan time.Time, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.later.Len() > 0 && !q.later.first().due.After(time.Now()) {
		p := q.later.first()
		p.leave()
		p.join(q.lineFor(p.job))
	}
	for key, l := range q.ready {
		if l.Len() == 0 {
			delete(q.ready, key)
		} else if j := l.first().job; !q.anyEngaged(j.slow) && (j.behind || q.working < workers) && (!ok || byUrgency(j, best) < 0) {
			best, ok = j, true
		}
	}
	if !ok {
		if q.later.Len() > 0 {
			due = time.After(time.Until(q.later.first().due))
		}
		return best, due, false
	}
	if !best.behind {
		best.slow = slowKeepers(best.id)
	}
	if best.behind = q.anyEngaged(best.slow); best.takesWorker() {
		q.working++
	} else {
		q.engage(best.slow, true)
	}
	q.take(best.id)
	q.running[best.id] = best
	return best, nil, true
}

func (j job) takesWorker() bool { return j.behind || len(j.slow) == 0 }

func (q *queue) engage(keepers []wire.Hash, engaged bool) {
	for _, id := range keepers {
		if delete(q.engaged, id); engaged {
			q.engaged[id] = true
		}
	}
}

func (q *queue) anyEngaged(keepers []wire.Hash) bool {
	return slices.ContainsFunc(keepers, func(id wire.Hash) bool { return q.engaged[id] })
}

func (q *queue) isEngaged(keeper wire.Hash) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.engaged[keeper]
}

// done ends a job, and has it run again if it waits for a keeper or is worth another try.
func (q *queue) done(j job, retry bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	defer signal(q.wake)
	if delete(q.running, j.id); j.takesWorker() {
		q.working--
	} else {
		q.engage(j.slow, false)
	}
	again := j.behind || retry && j.tries > 0
	if again && !j.behind {
		j = job{id: j.id, copies: j.copies, due: time.Now().Add(firstRetry << (maxTries - j.tries)), tries: j.tries - 1, failed: true}
	}
	if newer, added := q.take(j.id); added && (!again || newer.tries >= j.tries) {
		q.put(newer)
	} else if again {
		q.put(j)
	}
}

// failing counts the buckets that were not placed, and are still being tried.
func (q *queue) failing() (count int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, j := range q.running {
		if j.failed {
			count++
		}
	}
	return count + q.failed
}
