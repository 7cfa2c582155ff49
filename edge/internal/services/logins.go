package services

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/detect"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/logs"
)

const (
	failedLogins   guard.Rule = "failed logins"
	lookAgainAfter            = 250 * time.Millisecond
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

// connected reports whether the kernel has lately seen the address's source connect to the service.
func (w *Watcher) connected(now time.Time, s *service, addr netip.Addr) bool {
	source := s.guard.Source(addr)
	if e := s.clients.Find(source); e != nil && now.Sub(w.started)-e.Seen < clientMemory {
		return true
	}
	n, _ := w.firewall.CompletedBy(s.Name, source) // Without slots, sockets are all that we have.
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
		offence := f.Offence(failedLogins, guard.BanNow, fmt.Sprintf("%d in %s on %s", failures, limits.FormatDuration(s.Window), s.Name))
		if f.FromPage {
			offence.Order = &guard.Order{FromPage: true}
		}
		s.guard.Report(now, offence)
	}
}

// loggedIn makes a source known to every service: a mail client that can read but not send is no stranger.
func (w *Watcher) loggedIn(now time.Time, s *service, addr netip.Addr) {
	w.Guard.LoggedIn(now, addr)
	w.OnLogin(addr)
	for _, other := range w.services {
		other.guard.LoggedIn(now, addr)
	}
	if s.isSSH() {
		w.shield(now, s, addr)
	}
}
