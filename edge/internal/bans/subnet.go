package bans

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// neighbourhood lists the sources of one subnet whose bans are running or recent.
type neighbourhood struct {
	members []netip.Prefix
	window  time.Duration
}

// judgeSubnet bans the subnet of a newly banned source if too many of its
// neighbours are banned too: lately, where the operator asks for subnet bans, or
// all at once in IPv6, where whoever holds a /48 could otherwise fill the table.
func (t *Table) judgeSubnet(now time.Time, ban Ban, l *limits.Limits) (Ban, bool) {
	collapses := ban.Prefix.Addr().Is6() && l.CollapseAfter > 0
	if !collapses && l.SubnetBanAfter == 0 {
		return Ban{}, false
	}
	subnet := l.Subnet(ban.Prefix.Addr())
	if subnet.Bits() >= ban.Prefix.Bits() {
		return Ban{}, false
	}
	n := t.neighbours[subnet]
	if n == nil {
		n = &neighbourhood{window: l.SubnetBanWindow}
		t.neighbours[subnet] = n
	}
	if !slices.Contains(n.members, ban.Prefix) {
		n.members = append(n.members, ban.Prefix)
	}
	running, recent := t.pruneNeighbours(now, subnet)
	var reason string
	switch {
	case l.SubnetBanAfter > 0 && recent >= l.SubnetBanAfter:
		reason = fmt.Sprintf("%d sources of this subnet banned within %v", recent, n.window)
	case collapses && running >= l.CollapseAfter:
		reason = fmt.Sprintf("%d sources of this subnet banned at once", running)
	default:
		return Ban{}, false
	}
	delete(t.neighbours, subnet)
	wide, err := t.sentence(now, Charge{Source: subnet, Reason: reason, LeastRung: l.ScoreRung, Soft: ban.Soft}, l)
	if err != nil {
		return Ban{}, false
	}
	for _, member := range n.members {
		if r := t.shelves[Auto].get(member); r != nil && r.Running(now) && !r.Outlasts(&wide) {
			ended := r.Ban
			ended.Expires = now
			t.put(ended)
		}
	}
	return wide, true
}

// pruneNeighbours drops the members that no longer count, and counts the rest.
func (t *Table) pruneNeighbours(now time.Time, subnet netip.Prefix) (running, recent int) {
	n := t.neighbours[subnet]
	n.members = slices.DeleteFunc(n.members, func(p netip.Prefix) bool {
		r := t.shelves[Auto].get(p)
		if r == nil {
			return true
		}
		before := running + recent
		if r.Running(now) {
			running++
		}
		if !r.Soft && now.Sub(r.Since) <= n.window {
			recent++
		}
		return running+recent == before
	})
	if len(n.members) == 0 {
		delete(t.neighbours, subnet)
	}
	return running, recent
}
