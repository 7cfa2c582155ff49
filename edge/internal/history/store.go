// Package history keeps what has happened on disk, for a time, and answers questions about it.
package history

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

const (
	// mostQueued bounds the memory of what waits for the disk, in units of about 250 bytes.
	mostQueued = 160_000
	// Each minute has room for this many sums, and a source for sumsPerSource. The rest are summed without the detail.
	mostSums, sumsPerSource = 20_000, 8
	// Dropped packets may be forged, so they get less room.
	mostDropSums = 500

	tidyEvery, retryTidy = time.Hour, time.Minute
)

// ErrOff is the answer to every question while no history is kept.
var ErrOff = errors.New("no history is kept: history.keep is 0")

// Retention says how much is kept. If For is zero, nothing is.
type Retention struct {
	For   time.Duration
	Bytes int64
}

// Store is safe for concurrent use. Add and Count never wait for the disk.
type Store struct {
	dir  string
	keep atomic.Pointer[Retention]
	// reporting lets one report at a time take memory.
	reporting sync.Mutex

	// disk is held while files change, and is taken before mu.
	disk    sync.Mutex
	current file
	tidyAt  time.Time
	tidyErr error

	mu     sync.Mutex
	queue  []control.Record
	weight int
	lost   uint64
	// sums are those of minute, in the order of their first events. bySource has their indexes.
	minute    time.Time
	sums      []control.Record
	bySource  map[netip.Prefix][]int
	dropSums  int
	followers map[*follower]struct{}
}

// Open names the store's folder, and touches no file yet. Nothing is kept until SetRetention.
func (s *Store) Open(dir string) { s.dir, s.followers = dir, map[*follower]struct{}{} }

// SetRetention takes effect at the next Tick.
func (s *Store) SetRetention(keep Retention) {
	s.disk.Lock()
	defer s.disk.Unlock()
	s.keep.Store(&keep)
	s.tidyAt = time.Time{}
}

func (s *Store) off() bool { keep := s.keep.Load(); return keep == nil || keep.For == 0 }

// Add records something that happened once.
func (s *Store) Add(r control.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enqueue(r)
}

func (s *Store) enqueue(r control.Record) {
	if s.off() {
		return
	}
	r.Time, r.Expires = wholeSeconds(r.Time), wholeSeconds(r.Expires)
	for f := range s.followers {
		f.offer(&r)
	}
	// Sums give way first, so that a long wait for the disk keeps the bans.
	if s.weight >= mostQueued || s.weight >= mostQueued/4 && r.Count > 0 && r.Origin == "" {
		s.lost++
		return
	}
	s.queue, s.weight = append(s.queue, r), s.weight+weight(&r)
}

func wholeSeconds(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }

func weight(r *control.Record) int { return 1 + 3*len(r.Evidence) }

// Count adds to the sum of a source's like events in this minute.
func (s *Store) Count(now time.Time, source netip.Prefix, event, reason string, count uint64) {
	if count == 0 || s.off() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeMinute(now)
	find := func() int {
		return slices.IndexFunc(s.bySource[source], func(i int) bool { return s.sums[i].Event == event && s.sums[i].Reason == reason })
	}
	at := find()
	if at < 0 && source.IsValid() && (len(s.sums) >= mostSums || event == "dropped" && s.dropSums >= mostDropSums) {
		source = netip.Prefix{}
		at = find()
	}
	// A client can choose some reasons. The sums of no source have more room, for the traffic.
	if held := len(s.bySource[source]); at < 0 && event != "traffic" && (held >= 8*sumsPerSource || source.IsValid() && held >= sumsPerSource) {
		reason = "other reasons"
		at = find()
	}
	if at >= 0 {
		s.sums[s.bySource[source][at]].Count += count
		return
	}
	if event == "dropped" {
		s.dropSums++
	}
	s.bySource[source] = append(s.bySource[source], len(s.sums))
	s.sums = append(s.sums, control.Record{Time: wholeSeconds(now), Event: event, Prefix: source, Reason: reason, Count: count})
}

// closeMinute queues the sums if their minute is over. Callers' clocks differ a little, so only a real step back ends it early.
func (s *Store) closeMinute(now time.Time) {
	if since := now.Round(0).Sub(s.minute); since >= -5*time.Second && since < time.Minute {
		return
	}
	for _, r := range s.sums {
		s.enqueue(r)
	}
	s.minute, s.sums, s.bySource, s.dropSums = now.Round(0).Truncate(time.Minute), nil, map[netip.Prefix][]int{}, 0
}

// Tick writes what is due, and applies the retention. Call it about twice a second, from one goroutine.
func (s *Store) Tick(now time.Time) error {
	s.mu.Lock()
	s.closeMinute(now)
	s.mu.Unlock()
	err := s.Flush()

	s.disk.Lock()
	due := now.Sub(s.tidyAt).Abs() >= tidyEvery || s.tidyErr != nil && now.Sub(s.tidyAt) >= retryTidy
	if due {
		s.tidyAt = now
	}
	s.disk.Unlock()
	if due {
		s.tidyErr = s.tidy(now, *s.keep.Load())
	}
	if err == nil && s.tidyErr != nil {
		return fmt.Errorf("the history cannot be tidied: %w", s.tidyErr)
	}
	return err
}

// Flush writes all but this minute's sums. What it cannot write stays in memory, where it can still be read.
func (s *Store) Flush() error {
	s.disk.Lock()
	defer s.disk.Unlock()
	keep := s.keep.Load()
	s.mu.Lock()
	if s.lost > 0 && s.weight < mostQueued/4 {
		lost := s.lost
		s.lost = 0
		s.enqueue(control.Record{Time: time.Now(), Event: "lost", Reason: "records came faster than the disk took them", Count: lost})
	}
	left := s.queue
	s.mu.Unlock()

	for len(left) > 0 {
		today, n, written := left[0].Time.Truncate(day), 0, 0
		for ; n < min(len(left), blockRecords) && left[n].Time.Truncate(day).Equal(today); n++ {
			written += weight(&left[n])
		}
		if keep.For > 0 {
			if err := s.write(today, left[:n], keep.Bytes); err != nil {
				return fmt.Errorf("the history is not being saved: %w", err)
			}
		}
		s.mu.Lock()
		if s.queue, s.weight = s.queue[n:], s.weight-written; len(s.queue) == 0 {
			s.queue = nil
		}
		s.mu.Unlock()
		left = left[n:]
	}
	return nil
}

// Close writes everything.
func (s *Store) Close() error {
	s.mu.Lock()
	s.closeMinute(time.Time{})
	s.mu.Unlock()
	return s.Flush()
}

// Erase removes the records of everything inside prefix, and counts them.
func (s *Store) Erase(prefix netip.Prefix) (erased int, err error) {
	inside := func(r *control.Record) bool { return r.Prefix.IsValid() && cidr.Covers(prefix, r.Prefix) }
	s.disk.Lock()
	s.mu.Lock()
	s.closeMinute(time.Time{})
	s.queue = slices.DeleteFunc(s.queue, func(r control.Record) bool {
		if inside(&r) {
			erased, s.weight = erased+1, s.weight-weight(&r)
		}
		return inside(&r)
	})
	s.mu.Unlock()
	files, err := s.list()
	s.disk.Unlock()
	for _, f := range files {
		removed, failure := s.rewrite(f, prefix, inside)
		erased, err = erased+removed, cmp.Or(err, failure)
	}
	return erased, err
}
