package edge

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/allow"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

// banFilter selects bans. The zero filter selects all.
type banFilter struct {
	within   netip.Prefix
	byOrigin bool
	origin   bans.Origin
	// host, if set, selects the remote bans that it made.
	host string
}

func newBanFilter(within netip.Prefix, origin string) (f banFilter, err error) {
	if f.within = address.Masked(within); origin != "" {
		if f.origin, f.byOrigin = bans.ParseOrigin(origin); !f.byOrigin {
			return f, refusef("unknown origin %.40q: use auto, manual, list, ipset or remote", origin)
		}
	}
	return f, nil
}

func (f banFilter) matchesOrigin(b *bans.Ban) bool {
	return (!f.byOrigin || b.Origin == f.origin) && (f.host == "" || b.Host == f.host)
}

func (f banFilter) matches(b *bans.Ban) bool {
	return f.matchesOrigin(b) && (!f.within.IsValid() || address.Covers(f.within, b.Prefix))
}

func (e *Edge) listBans(now time.Time, f banFilter) []control.Ban {
	return e.banRows(now, distinct(slices.DeleteFunc(e.table.All(), func(b bans.Ban) bool { return !b.Running(now) || !f.matches(&b) })))
}

// distinct sorts list by address and drops repeats, in place.
func distinct(list []bans.Ban) []bans.Ban {
	order := func(a, b bans.Ban) int { return cmp.Or(a.Prefix.Compare(b.Prefix), cmp.Compare(a.Origin, b.Origin)) }
	slices.SortFunc(list, order)
	return slices.CompactFunc(list, func(a, b bans.Ban) bool { return order(a, b) == 0 })
}

// running drops the bans that have ended, in place.
func running(now time.Time, list []bans.Ban) []bans.Ban {
	return slices.DeleteFunc(list, func(b bans.Ban) bool { return !b.Running(now) })
}

func (e *Edge) banRows(now time.Time, list []bans.Ban) []control.Ban {
	rows := make([]control.Ban, len(list))
	for i, b := range list {
		rows[i] = control.Ban{
			Prefix: b.Prefix, Origin: b.Origin.String(), Reason: b.Reason,
			Since: date(now, b.Since), Expires: expiry(now, b.Expires),
			Count: e.table.Count(now, &b), Soft: b.Soft,
			Spared: e.lists.spared.Match(now, b.Prefix).Kind != allow.None,
		}
	}
	return rows
}

func allowRows(now time.Time, entries []allow.Entry) []control.Allowed {
	rows := make([]control.Allowed, len(entries))
	for i, e := range entries {
		rows[i] = control.Allowed{Prefix: e.Prefix, Kind: e.Kind.String(), From: e.From, Expires: expiry(now, e.Expires)}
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
