package services

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// Status describes each service, and adds what is worth knowing about them.
func (w *Watcher) Status() (all []control.Service, notes []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	all = []control.Service{}
	for _, s := range w.services {
		f := s.figures
		f.Name, f.Ports, f.Slots, f.Open = s.Name, s.Ports, w.noSlots == nil, s.sockets.Len()+len(s.forwarded)
		if f.Refused = s.refused.Load(); s.ReadsLog() {
			f.Detector, f.Log = s.detectorName(), s.logName()
		}
		all = append(all, f)
		if f.Believed > 0 {
			notes = append(notes, fmt.Sprintf("%s is behind a trusted proxy, so its log is believed about addresses that the kernel never saw", s.Name))
		}
		if f.Unconfirmed >= silentConnections && !s.counted {
			notes = append(notes, fmt.Sprintf("%s's log is only about addresses that never connected, so it bans no one: check its ports, or list its proxy in lists.trusted_proxies", s.Name))
		}
		if s.silence != nil && !s.silenceIsFault {
			notes = append(notes, s.silence.Error())
		}
	}
	if len(all) > 0 && w.noSlots != nil {
		notes = append(notes, fmt.Sprintf("other servers have no slots in the kernel, so their caps apply at each poll and their attempts are not limited: %v", w.noSlots))
	}
	return all, notes
}

// AddTotals adds the bans that the services' own guards have asked for.
func (w *Watcher) AddTotals(totals map[string]uint64) {
	for _, s := range w.services {
		if counts := s.guard.Usage().Counts; s.guard != w.Guard {
			totals["bans"] += counts.Bans
			totals["bans_unrecorded"] += counts.Unrecorded
		}
	}
}

// Explain says what the services hold for and against an address, and how its last connection to each ended.
func (w *Watcher) Explain(now time.Time, addr netip.Addr) (reasons []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.readClosings(now)
	if until := w.shields.until(addr); until.After(now) {
		reasons = append(reasons, fmt.Sprintf("no automatic ban for another %v: it has logged in by SSH", until.Sub(now).Round(time.Minute)))
	}
	for _, s := range w.services {
		source := s.guard.Source(addr)
		if open, e := len(s.reports(source.Contains)), s.guard.Explain(now, addr); open > 0 && !e.Exempt {
			reasons = append(reasons, fmt.Sprintf("%s: open connections: %d of %d", s.Name, open, e.ConnectionCap))
		}
		if n, _ := w.firewall.CompletedBy(s.Name, source); n > 0 { // Without slots, there is no count.
			reasons = append(reasons, fmt.Sprintf("%s: connections lately: %d", s.Name, n))
		}
		if s.ReadsLog() && s.tally.Failures(now, source) > 0 {
			reasons = append(reasons, fmt.Sprintf("%s: failures in %s: %d of %d", s.Name, limits.FormatDuration(s.Window), s.tally.Failures(now, source), s.Limit))
		}
		if e := s.clients.Find(source); e != nil && now.Sub(e.Value.at) < clientMemory {
			reasons = append(reasons, fmt.Sprintf("%s: its last connection closed %v ago, with a round trip of %v; retransmits: %d",
				s.Name, now.Sub(e.Value.at).Round(time.Second), e.Value.rtt, e.Value.retransmits))
		}
	}
	return reasons
}
