package enforcer

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/detect"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/logs"
)

const (
	failedLogins guard.Rule = "failed logins"
	// A detector is silent once this many connections have come, that long ago, without a line that it understands.
	silentConnections, silentFor = 5, 3 * time.Second
	// One that has worked is given this many, if the log has no new lines at all.
	unloggedConnections = 20
	lookAgainAfter      = 250 * time.Millisecond
)

// logState is the part of a service that reads its log.
type logState struct {
	// files is nil for the journal.
	files    *logs.Files
	position logs.Position
	tally    *detect.Tally
	// lookedAt is when a line last had the sockets read.
	lookedAt time.Time
	// heard has the figures as of the last line that was understood.
	heard       control.Service
	silentSince time.Time
	silence     error
	// silenceIsFault is false where all may be well: nothing has failed yet, or nothing has made a request.
	silenceIsFault bool
	// first means that no earlier run has read this log, and counted that a line has passed the kernel's check.
	first, counted bool
}

func (s *Service) logName() string      { return cmp.Or(s.Log, "the journal") }
func (s *Service) detectorName() string { return cmp.Or(s.Detector, "patterns") }

func (s *Service) isSSH() bool { return s.Detector == "sshd" }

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

// connected reports whether the kernel has lately seen the address's source connect to the service.
func (w *Watcher) connected(now time.Time, s *service, addr netip.Addr) bool {
	source := s.guard.Source(addr)
	if e := s.clients.Find(source); e != nil && now.Sub(w.started)-e.Seen < clientMemory {
		return true
	}
	n, _ := w.mirror.firewall.CompletedBy(s.Name, source) // Without slots, sockets are all that we have.
	if n > 0 {
		w.see(now, s, addr)
		return true
	}
	if s.behindProxy(now) || !now.After(s.lookedAt) || w.noSlots == nil && now.Sub(s.lookedAt) < lookAgainAfter {
		return false
	}
	// Only the sockets show a connection that is older than the slots, or a proxy.
	s.lookedAt = now
	w.refresh(now)
	return w.connected(now, s, addr)
}

// behindProxy is never true of sshd, which cannot learn of a client behind a proxy.
func (s *service) behindProxy(now time.Time) bool {
	return !s.isSSH() && now.Sub(s.proxySeen) < clientMemory
}

func (w *Watcher) count(now time.Time, s *service, f *line) {
	if f.IsEvidence() && f.Kind != detect.Success {
		// What is still in flight when a ban starts must not count toward the next one.
		if banned, listed := w.Table.Blocks(now, f.Addr); banned || listed || w.Allowed.Match(now, cidr.Single(f.Addr)).Kind != bans.NotAllowed {
			return
		}
	}
	switch {
	case !f.IsEvidence() || w.connected(now, s, f.Addr):
	case s.behindProxy(now):
		s.figures.Believed++
	default:
		s.figures.Unconfirmed++
		return
	}
	if s.counted = s.counted || f.IsEvidence(); f.Request != nil && w.try(now, s, f) {
		return
	}
	source := s.guard.Source(f.Addr)
	news, failures := s.tally.Add(source, f.Finding)
	switch {
	case !news:
	case f.Kind == detect.Success:
		s.figures.Successes++
		w.loggedIn(now, s, f.Addr)
	case failures < s.Limit:
		s.figures.Failures++
		w.Journal.Record(now, source, events.Scored, "failed login on "+s.Name)
	default:
		s.figures.Failures++
		s.tally.Forgive(source)
		offence := f.Offence(failedLogins, guard.BanNow, fmt.Sprintf("%d in %v on %s", failures, s.Window, s.Name))
		if f.FromPage {
			offence.Order = &guard.Order{FromPage: true}
		}
		s.guard.Report(now, offence)
	}
}

// loggedIn makes a source known to every service: a mail client that can read but not send is no stranger.
func (w *Watcher) loggedIn(now time.Time, s *service, addr netip.Addr) {
	w.Guard.LoggedIn(now, addr)
	w.Workers.LoggedIn(addr)
	for _, other := range w.services {
		other.guard.LoggedIn(now, addr)
	}
	if s.isSSH() {
		w.shield(now, s, addr)
	}
}

// checkSilence notices a detector that has stopped understanding its server, as after an upgrade.
func (w *Watcher) checkSilence(now time.Time, s *service) {
	f := s.figures
	if f.Refused = s.refused.Load(); f.Understood != s.heard.Understood {
		s.heard = f
	}
	connections, lines := int64(f.Connections-s.heard.Connections)-int64(f.Refused-s.heard.Refused), f.Lines-s.heard.Lines
	// A server need not log a connection that says nothing, and patterns match only what is rare.
	silent := connections >= silentConnections
	if f.Understood > 0 {
		silent = s.Detector != "" && (silent && lines >= silentConnections || connections >= unloggedConnections)
	}
	if !silent {
		s.silentSince = now
	}
	if s.silence = nil; now.Sub(s.silentSince) >= silentFor {
		s.silence = fmt.Errorf(`%s has connections, but its detector (%s) understands no line in %s: try "hv-edge logs test"`, s.Name, s.detectorName(), s.logName())
	}
	var problem error
	if s.silenceIsFault = s.Detector != "" && (s.Detector != "access-log" || lines > 0); s.silenceIsFault {
		problem = withRemedy(s.silence)
	}
	w.Problems.Set("detector of "+s.Name, problem)
}
