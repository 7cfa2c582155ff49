package bans

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// subnetBans lists the sources of one subnet whose bans are running or recent.
type subnetBans struct {
	members []netip.Prefix
	window  time.Duration
}

// maybeBanSubnet bans the subnet of a newly banned source if too many of its
// neighbours are banned too: lately, where the operator asks for subnet bans, or
// all at once in IPv6, where whoever holds a /48 could otherwise fill the table.
func (t *Table) maybeBanSubnet(now time.Time, ban Ban, service string, l *limits.Limits) (Ban, bool) {
	collapses := ban.Prefix.Addr().Is6() && l.CollapseAfter > 0
	if !collapses && l.SubnetBanAfter == 0 {
		return Ban{}, false
	}
	subnet := l.Subnet(ban.Prefix.Addr())
	if subnet.Bits() >= ban.Prefix.Bits() {
		return Ban{}, false
	}
	n := t.subnets[subnet]
	if n == nil {
		n = &subnetBans{window: l.SubnetBanWindow}
		t.subnets[subnet] = n
	}
	if !slices.Contains(n.members, ban.Prefix) {
		n.members = append(n.members, ban.Prefix)
	}
	running, recent := t.pruneSubnet(now, subnet)
	cause := Cause{Service: service, Rule: "too many banned sources in this subnet"}
	switch {
	case l.SubnetBanAfter > 0 && recent >= l.SubnetBanAfter:
		cause.Evidence = fmt.Sprintf("%d within %s", recent, limits.FormatDuration(n.window))
	case collapses && running >= l.CollapseAfter:
		cause.Evidence = fmt.Sprintf("%d at once", running)
	default:
		return Ban{}, false
	}
	delete(t.subnets, subnet)
	cause.Offences = []control.Evidence{{Time: now.UTC().Truncate(time.Second), Count: 1, Service: service, Rule: cause.Rule, Detail: cause.Evidence}}
	wide, err := t.banOnLadder(now, Request{Source: subnet, Cause: cause, LeastRung: l.ScoreRung, Soft: ban.Soft}, l)
	if err != nil {
		return Ban{}, false
	}
	for _, member := range n.members {
		if r := t.origins[Auto].get(member); r != nil && r.Running(now) && !r.Outlasts(&wide) {
			ended := r.Ban
			ended.Expires = now
			t.put(ended)
		}
	}
	return wide, true
}

// pruneSubnet drops the members that no longer count, and counts the rest.
func (t *Table) pruneSubnet(now time.Time, subnet netip.Prefix) (running, recent int) {
	n := t.subnets[subnet]
	n.members = slices.DeleteFunc(n.members, func(p netip.Prefix) bool {
		r := t.origins[Auto].get(p)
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
		delete(t.subnets, subnet)
	}
	return running, recent
}

// MostExcepted is how many sources a subnet's ban can leave out.
const MostExcepted = 32

// banAround bans a prefix in as few pieces as leave out its exceptions.
func (t *Table) banAround(now time.Time, r Request, l *limits.Limits) ([]Ban, error) {
	ban, err := Ban{}, ErrSpared
	if !slices.ContainsFunc(r.Except, r.Source.Overlaps) {
		ban, err = t.banOnLadder(now, r, l)
	}
	if err == nil {
		return []Ban{ban}, nil
	}
	if !errors.Is(err, ErrSpared) || r.Source.Bits() >= l.Source(r.Source.Addr()).Bits() {
		return nil, err
	}
	var made []Ban
	bits := r.Source.Bits() + 1
	for _, end := range []netip.Addr{r.Source.Addr(), netipx.PrefixLastIP(r.Source)} {
		r.Source = netip.PrefixFrom(end, bits).Masked()
		half, failure := t.banAround(now, r, l)
		made, err = append(made, half...), failure
	}
	if made != nil {
		err = nil
	}
	return made, err
}
