package admin

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

// banFilter selects bans. The zero filter selects all.
type banFilter struct {
	within   netip.Prefix
	byOrigin bool
	origin   bans.Origin
	// host, if set, selects the remote bans that it made.
	host string
	// reason, if set, must be the ban's.
	reason string
}

func newBanFilter(within netip.Prefix, origin string) (f banFilter, err error) {
	if f.within = cidr.Masked(within); origin != "" {
		if f.origin, f.byOrigin = bans.ParseOrigin(origin); !f.byOrigin {
			return f, refusef("unknown origin %.40q: use auto, manual, list, ipset or remote", origin)
		}
	}
	return f, nil
}

func (f banFilter) matchesMaker(b *bans.Ban) bool {
	return (!f.byOrigin || b.Origin == f.origin) && (f.host == "" || b.Host == f.host) && (f.reason == "" || b.Reason == f.reason)
}

func (f banFilter) matches(b *bans.Ban) bool {
	return f.matchesMaker(b) && (!f.within.IsValid() || cidr.Covers(f.within, b.Prefix))
}

// covering returns the bans, ended ones included, and the list entries that cover the whole prefix.
func (a *Admin) covering(now time.Time, prefix netip.Prefix) []bans.Ban {
	return distinct(append(a.Table.Covering(prefix), a.Table.ListedOver(now, prefix)...))
}

// distinct sorts list by address and drops repeats, in place.
func distinct(list []bans.Ban) []bans.Ban {
	slices.SortFunc(list, func(a, b bans.Ban) int { return byAddress(&a, &b) })
	return slices.CompactFunc(list, func(a, b bans.Ban) bool { return byAddress(&a, &b) == 0 })
}

func byAddress(a, b *bans.Ban) int {
	if order := a.Prefix.Compare(b.Prefix); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Reason, b.Reason))
}

// running drops the bans that have ended, in place.
func running(now time.Time, list []bans.Ban) []bans.Ban {
	return slices.DeleteFunc(list, func(b bans.Ban) bool { return !b.Running(now) })
}

func (a *Admin) banRows(now time.Time, list []bans.Ban) []control.Ban {
	rows := make([]control.Ban, len(list))
	for i := range list {
		rows[i] = a.banRow(now, &list[i])
	}
	return rows
}

func (a *Admin) banRow(now time.Time, b *bans.Ban) control.Ban {
	return control.Ban{
		Prefix: b.Prefix, Origin: b.Origin.String(), Host: b.Host, Reason: b.Reason,
		Since: date(now, b.Since), Expires: expiry(now, b.Expires),
		Count: a.Table.Count(now, b), Soft: b.Soft,
		Spared: a.Allowed.Match(now, b.Prefix).Kind != bans.NotAllowed,
		By:     b.By, Effect: a.effects.ofBan(now, b), Place: a.place(b.Prefix),
	}
}

// date gives whole seconds in UTC, the one form of RFC 3339 that every tool reads.
func date(now, t time.Time) time.Time { return bans.Rebase(now, t).UTC().Truncate(time.Second) }

func expiry(now, t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return new(date(now, t))
}
