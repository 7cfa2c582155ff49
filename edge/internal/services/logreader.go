package services

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/detect"
	"github.com/hv-edge/hv-edge/edge/internal/logs"
)

func (w *Watcher) openLog(now time.Time, s *service) {
	if w.unsaved, s.first = true, s.position.Since.IsZero(); s.Log != "" {
		s.files = logs.OpenFiles(now, s.Log, s.position)
		s.position = s.files.Position()
	} else if s.first {
		s.position.Since = now
	}
	for addr, until := range w.shields.all(now) {
		w.welcome(s, addr, until)
	}
}

func (w *Watcher) followLog(ctx context.Context, s *service) {
	r := logReader{w, s}
	// This starts the parser, so that the first offence need not wait for it.
	r.scan(nil)
	if s.first && s.isSSH() {
		r.shieldSessions(ctx)
	}
	if s.files != nil {
		s.files.Run(ctx, r)
	} else {
		logs.FollowJournal(ctx, s.spec().JournalMatches(), s.position, r)
	}
}

type logReader struct {
	w *Watcher
	s *service
}

func (r logReader) Trouble(err error) { r.report("log of ", withRemedy(err)) }

// withRemedy explains that the unit has the privilege only if a service read a log when it was written.
func withRemedy(err error) error {
	if err == nil || logs.Privileged() {
		return err
	}
	return fmt.Errorf(`%w; the daemon lacks CAP_DAC_READ_SEARCH: run "sudo hv-edge install" again`, err)
}

func (r logReader) report(subject string, err error) {
	if err != nil {
		err = fmt.Errorf("%s's log is not being read: %w", r.s.Name, err)
	}
	r.w.Problems.Set(subject+r.s.Name, err)
}

func (r logReader) scan(lines []byte) detect.Result {
	result, err := r.w.parser.Scan(r.s.wanted.Load(), lines, r.s.Log == "")
	r.report("parser of ", err)
	return result
}

// Lines counts the findings and moves the position in one step, so that what is saved has both or neither.
func (r logReader) Lines(lines []byte, after logs.Position) logs.Position {
	w, s, result := r.w, r.s, r.scan(lines)
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	var newest time.Time
	for _, f := range result.Findings {
		if f.At.After(newest) {
			newest = f.At
		}
	}
	for _, f := range result.Findings {
		if l := (line{Finding: f, service: s.Name, batch: lines}); w.date(now, newest, s, &l) {
			w.count(now, s, &l)
		}
	}
	s.figures.Lines += uint64(result.Lines)
	s.figures.Understood += uint64(result.Understood)
	after.Cursor = cmp.Or(strings.Clone(result.Cursor), after.Cursor)
	s.position, w.unsaved = after, true
	return after
}

// date settles the time as of which a line counts. It is false for a failure that must not count again.
func (w *Watcher) date(now, newest time.Time, s *service, l *line) bool {
	// An access log gives its zone. Any other line's time says only how far it is behind the others.
	if l.late = now.Sub(l.At); l.At.IsZero() {
		l.late = 0
	} else if l.Request == nil || l.late < 0 || l.late > 24*time.Hour {
		l.late = newest.Sub(l.At)
	}
	if !w.whileDown(l.At) {
		// A file that was edited or restored comes with old lines.
		l.At = now
		return l.Kind != detect.Failure || l.late <= s.Window
	}
	if l.IsEvidence() && l.Kind != detect.Success && w.bannedSince(l.Finding) {
		s.tally.Forgive(s.guard.Source(l.Addr))
		return false
	}
	return true
}

// whileDown reports whether a line's time lies between the last run's last save and our start.
func (w *Watcher) whileDown(at time.Time) bool {
	return !w.savedAt.IsZero() && !at.Before(w.savedAt) && !at.After(w.started)
}

// bannedSince finds the ban that the last run made for a line, if it crashed before it had saved its place.
func (w *Watcher) bannedSince(f detect.Finding) bool {
	return slices.ContainsFunc(w.Table.Covering(cidr.Single(f.Addr)), func(b bans.Ban) bool {
		return b.Origin == bans.Auto && !b.Since.Before(f.At) && b.Since.Before(w.started)
	})
}
