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

// mostListedRows bounds the memory that one answer takes.
const mostListedRows = 250_000

// selectBans includes the block lists only if the filter asks for them, or names a prefix.
func (a *Admin) selectBans(now time.Time, f banFilter) ([]control.Ban, error) {
	found := slices.DeleteFunc(a.Table.All(), func(b bans.Ban) bool { return !b.Running(now) || !f.matches(&b) })
	if f != (banFilter{}) && f.matchesMaker(&bans.Ban{Origin: bans.List}) {
		listed, ok := a.Table.ListedWithin(now, f.within, mostListedRows)
		if !ok {
			return nil, refusef("more than %d list entries match: ask for a narrower prefix, or another origin", mostListedRows)
		}
		found = append(found, listed...)
	}
	return a.banRows(now, distinct(found)), nil
}

// covering returns the bans, ended ones included, and the list entries that cover the whole prefix.
func (a *Admin) covering(now time.Time, prefix netip.Prefix) []bans.Ban {
	return distinct(append(a.Table.Covering(prefix), a.Table.ListedOver(now, prefix)...))
}

// distinct sorts list by address and drops repeats, in place.
func distinct(list []bans.Ban) []bans.Ban {
	order := func(a, b bans.Ban) int {
		return cmp.Or(a.Prefix.Compare(b.Prefix), cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Reason, b.Reason))
	}
	slices.SortFunc(list, order)
	return slices.CompactFunc(list, func(a, b bans.Ban) bool { return order(a, b) == 0 })
}

// running drops the bans that have ended, in place.
func running(now time.Time, list []bans.Ban) []bans.Ban {
	return slices.DeleteFunc(list, func(b bans.Ban) bool { return !b.Running(now) })
}

func (a *Admin) banRows(now time.Time, list []bans.Ban) []control.Ban {
	rows := make([]control.Ban, len(list))
	for i, b := range list {
		rows[i] = control.Ban{
			Prefix: b.Prefix, Origin: b.Origin.String(), Host: b.Host, Reason: b.Reason,
			Since: date(now, b.Since), Expires: expiry(now, b.Expires),
			Count: a.Table.Count(now, &b), Soft: b.Soft,
			Spared: a.Allowed.Match(now, b.Prefix).Kind != bans.NotAllowed,
		}
	}
	return rows
}

// date gives whole seconds in UTC, the one form of RFC 3339 that every tool reads.
func date(now, t time.Time) time.Time { return bans.Rebase(now, t).UTC().Truncate(time.Second) }

func expiry(now, t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return new(date(now, t))
}
