package services

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
	"github.com/hv-edge/hv-edge/kernel"
)

// walkShare is the part of its time that may go into walking the kernel's table of connections.
const walkShare = 10

var everyone = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// Slots returns the limits of all services as the kernel takes them.
func (w *Watcher) Slots() kernel.Slots {
	slots := kernel.Slots{Observe: w.Guard.Observing()}
	for _, s := range w.services {
		fallback, byPrefix := s.limits.Networks()
		for _, prefix := range everyone {
			if byPrefix[prefix] == nil {
				byPrefix[prefix] = fallback
			}
		}
		service := kernel.Service{Name: s.Name, Ports: s.Ports}
		for _, prefix := range slices.Backward(slices.SortedFunc(maps.Keys(byPrefix), netip.Prefix.Compare)) {
			l, addr := byPrefix[prefix], prefix.Addr()
			service.Networks = append(service.Networks, kernel.Network{
				Prefix: prefix, Window: l.AttemptWindow,
				Source: kernel.Allowance{Bits: l.Source(addr).Bits(), Connections: l.ConnectionsPerSource, Attempts: l.AttemptsPerSource},
				Subnet: kernel.Allowance{Bits: l.Subnet(addr).Bits(), Connections: l.ConnectionsPerSubnet, Attempts: l.AttemptsPerSubnet},
			})
		}
		slots.Services = append(slots.Services, service)
	}
	return slots
}

func (w *Watcher) syncSlots() {
	if len(w.services) == 0 {
		return
	}
	var problem error
	switch w.noSlots = w.firewall.SetSlots(w.Slots()); {
	case w.noSlots == nil && !kernel.HandshakesProve():
		problem = errors.New("net.netfilter.nf_conntrack_tcp_be_liberal is 1, so a handshake can be forged, and connection floods earn no ban")
	case w.noSlots != nil && !errors.Is(w.noSlots, kernel.ErrNoSlots):
		problem = fmt.Errorf("slots for other servers: %w", w.noSlots)
	}
	w.Problems.Set("slots", problem)
}

func (w *Watcher) onRefusal(name string, why kernel.Refusal, client netip.Addr) {
	if why == kernel.Crowded {
		select {
		case w.crowded <- struct{}{}:
		default:
		}
		return
	}
	now, at := time.Now(), slices.IndexFunc(w.services, func(s *service) bool { return s.Name == name })
	// While observing, the kernel reports those who are allowed too.
	if at < 0 || w.Allowed.Match(now, cidr.Single(client)).Kind != bans.NotAllowed {
		return
	}
	s := w.services[at]
	w.Journal.Record(now, s.guard.Source(client), events.Refused, fmt.Sprint(why, " on ", s.sockets.where))
	if banned, _ := w.Table.Blocks(now, client); why == kernel.SourceRate && !banned && kernel.HandshakesProve() {
		l := s.limits.For(client)
		s.guard.Report(now, guard.Offence{
			Addr: client, Service: s.Name, Rule: guard.ConnectionFlood, Weight: guard.BanNow,
			Evidence: fmt.Sprintf("over %d attempts in %s on %s", l.AttemptsPerSource, limits.FormatDuration(l.AttemptWindow), s.sockets.where),
		})
		// Once the ban holds, the flood is paid for, and must not earn the next one.
		if banned, _ = w.Table.Blocks(now, client); banned && w.SyncBans() == nil {
			_ = w.firewall.Forgive(s.Name, l.Source(client)) // Otherwise the attempts come back with time.
		}
	}
	if !w.Guard.Observing() {
		w.Journal.Totals.Destroyed.Add(1)
		s.refused.Add(1)
	}
}

func (w *Watcher) recountWhenCrowded(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.crowded:
		}
		w.mu.Lock()
		w.walk(time.Now())
		pause := time.Until(w.mayWalk)
		w.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// walk reads the kernel's table of connections, for those that go to containers.
// It also frees the slots of each source or subnet that only unanswered SYNs have filled.
func (w *Watcher) walk(now time.Time) {
	if w.noSlots != nil {
		return
	}
	type holder struct {
		service *service
		prefix  netip.Prefix
		subnet  bool
		cap     int
	}
	held, opening := map[holder]int{}, map[holder]int{}
	opened := map[netip.AddrPort]time.Time{}
	for _, s := range w.services {
		for _, r := range s.forwarded {
			opened[r.Remote] = r.Opened
		}
		s.forwarded = nil
	}
	err := kernel.EachTracked(func(t kernel.Tracked) {
		s, addr, counts := w.byPort[t.Local.Port()], t.Remote.Addr(), opening
		if s == nil {
			return
		}
		if t.Admitted {
			counts = held
			w.see(now, s, addr)
		}
		if t.Closed {
			return
		}
		l := s.limits.For(addr)
		counts[holder{s, l.Source(addr), false, l.ConnectionsPerSource}]++
		counts[holder{s, l.Subnet(addr), true, l.ConnectionsPerSubnet}]++
		if t.Admitted && t.Forwarded {
			r := path.Report{Remote: t.Remote, Local: t.Local, Protocol: "tcp", State: "forwarded", Opened: opened[t.Remote], Verdict: path.Unknown}
			if r.Opened.IsZero() {
				r.Opened = now
			}
			s.forwarded = append(s.forwarded, r)
		}
	})
	for h, unanswered := range opening {
		if held[h] < h.cap && held[h]+unanswered > h.cap && err == nil {
			err = w.firewall.Recount(h.service.Name, h.prefix, h.subnet)
		}
	}
	w.Problems.Set("tracked connections", err)
	w.mayWalk = now.Add(walkShare * time.Since(now))
}
