package history

import (
	"context"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
)

// Query selects records. Its zero fields select all, except that traffic must be asked for.
type Query struct {
	// Prefix selects the records whose own overlaps it.
	Prefix netip.Prefix
	// Until is the first time that is left out.
	Since, Until time.Time
	Events       []string
}

func (q *Query) matches(r *control.Record) bool {
	return !r.Time.Before(q.Since) && (q.Until.IsZero() || r.Time.Before(q.Until)) &&
		(!q.Prefix.IsValid() || q.Prefix.Overlaps(r.Prefix)) &&
		(len(q.Events) == 0 && r.Event != "traffic" || slices.Contains(q.Events, r.Event))
}

type follower struct {
	query   Query
	records chan control.Record
	missed  atomic.Uint64
}

func (f *follower) offer(r *control.Record) {
	if !f.query.matches(r) {
		return
	}
	select {
	case f.records <- *r:
	default:
		f.missed.Add(1)
	}
}

// scan visits the records in the order in which they were written, until visit returns false.
// It reuses the record. A follower, if there is one, gets exactly those that come after.
func (s *Store) scan(ctx context.Context, q Query, f *follower, visit func(*control.Record) bool) error {
	if s.off() {
		return ErrOff
	}
	if oldest := time.Now().Add(-s.keep.Load().For); q.Since.Before(oldest) {
		q.Since = oldest
	}
	q.Since = q.Since.Truncate(time.Second)
	outside := func(first, last time.Time) bool {
		return last.Before(q.Since) || !q.Until.IsZero() && !first.Before(q.Until)
	}

	s.disk.Lock()
	files, err := s.list()
	// This one may grow, so it is read at the moment when the queue is.
	current, newest := s.current.path, []byte(nil)
	if err == nil && !outside(s.current.day, s.current.day.Add(day)) {
		newest, err = read(current, nil)
	}
	var unwritten []control.Record
	s.mu.Lock()
	lists := [][]control.Record{s.queue, s.sums}
	if f != nil {
		s.followers[f], lists = struct{}{}, lists[:1]
	}
	for _, list := range lists {
		for i := range list {
			if q.matches(&list[i]) {
				unwritten = append(unwritten, list[i])
			}
		}
	}
	s.mu.Unlock()
	s.disk.Unlock()
	if err != nil {
		return err
	}

	var buffer []byte
	wanted := func(r *control.Record) bool { return !q.matches(r) || visit(r) }
	for _, file := range files {
		if outside(file.day, file.day.Add(day)) {
			continue
		}
		data := newest
		if file.path != current {
			if buffer, err = read(file.path, slices.Grow(buffer[:0], int(min(file.size, longestFile))+1024)); err != nil {
				return err
			}
			data = buffer
		}
		for b := range blocks(data) {
			if ctx.Err() != nil || !outside(time.Unix(b.first, 0), time.Unix(b.last, 0)) && !b.each(q.Prefix, wanted) {
				return ctx.Err()
			}
		}
	}
	for i := range unwritten {
		if !visit(&unwritten[i]) {
			break
		}
	}
	return nil
}

// Read visits the records, oldest first, until visit fails.
func (s *Store) Read(ctx context.Context, q Query, visit func(control.Record) error) error {
	return s.read(ctx, q, nil, visit)
}

func (s *Store) read(ctx context.Context, q Query, f *follower, visit func(control.Record) error) (failure error) {
	// A sum is written up to a minute after its time, so the latest records are held back and sorted.
	const lateness, leastHeld, mostHeld = 2 * time.Minute, 1024, 100_000
	var held []control.Record
	release := func(all bool) {
		slices.SortStableFunc(held, func(a, b control.Record) int { return a.Time.Compare(b.Time) })
		n := 0
		for ; n < len(held) && failure == nil && (all || len(held)-n > mostHeld/2 || held[len(held)-1].Time.Sub(held[n].Time) > lateness); n++ {
			failure = visit(held[n])
		}
		held = slices.Delete(held, 0, n)
	}
	room := leastHeld
	if err := s.scan(ctx, q, f, func(r *control.Record) bool {
		if held = append(held, *r); len(held) >= room {
			release(false)
			room = max(leastHeld, 2*len(held))
		}
		return failure == nil
	}); err != nil {
		return err
	}
	release(true)
	return failure
}

// Follow is Read, and then visits each new record until ctx ends. It calls idle before each wait.
func (s *Store) Follow(ctx context.Context, q Query, visit func(control.Record) error, idle func() error) error {
	f := &follower{query: q, records: make(chan control.Record, 2*blockRecords)}
	// A sum bears the time of its first event, which may lie before the start.
	f.query.Since = time.Time{}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.followers, f)
	}()
	err := s.read(ctx, q, f, visit)
	for err == nil {
		if len(f.records) == 0 {
			if missed := f.missed.Swap(0); missed > 0 {
				err = visit(control.Record{Time: wholeSeconds(time.Now()), Event: "lost", Reason: "this reader fell behind; the records are still in the history", Count: missed})
				continue
			}
			if err = idle(); err != nil {
				break
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case r := <-f.records:
			err = visit(r)
		}
	}
	return err
}
