package admin

import (
	"errors"
	"net/netip"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

func (a *Admin) ban(now time.Time, by string, req control.BanRequest) (result control.BanResult, err error) {
	prefixes, expires, err := readTerms(now, req.Prefixes, req.For)
	if err != nil {
		return result, err
	}
	if utf8.RuneCountInString(req.Reason) > bans.MaxReason {
		return result, refusef("the reason is longer than %d characters", bans.MaxReason)
	}
	var wanted []bans.Ban
	var allowed []bans.AllowEntry
	for _, prefix := range prefixes {
		if entry := a.Allowed.Match(now, prefix); entry.Kind != bans.NotAllowed {
			return result, refusef("%s cannot be banned: it is %s", cidr.Text(prefix), entry.Describe())
		}
		allowed = append(allowed, a.Allowed.Within(now, prefix)...)
		wanted = append(wanted, bans.Ban{Prefix: prefix, Reason: bans.CleanReason(req.Reason), Since: now, Expires: expires, By: by})
	}
	made, kept, err := a.Table.Add(now, wanted)
	if err != nil {
		return result, refusal{err}
	}
	a.Logger.Info("banned by hand", "first", prefixes[0], "count", len(prefixes), "why", req.Reason, "by", by)
	if err := a.Commit(prefixes); err != nil {
		return result, err
	}
	return control.BanResult{
		Made: a.banRows(now, made), Kept: a.banRows(now, kept),
		Spared: allowRows(now, allowed), EnforcedBy: a.enforcedBy(a.LayerStatus()),
	}, nil
}

func (a *Admin) unban(now time.Time, by string, req control.UnbanRequest) (result control.UnbanResult, err error) {
	filter, err := newBanFilter(req.Within, req.Origin)
	if err != nil {
		return result, err
	}
	filter.host, filter.reason = req.Host, bans.CleanReason(req.Reason)
	if filter.byOrigin && !filter.origin.Liftable() {
		return result, refusef("bans of origin %s are lifted by editing the %[1]s that they come from", req.Origin)
	}
	a.countDrops(now)
	var named []netip.Prefix
	var selected []bans.Ban
	if len(req.Prefixes) > 0 || filter == (banFilter{}) {
		if named, _, err = readTerms(now, req.Prefixes, 0); err != nil {
			return result, err
		}
		selected = slices.DeleteFunc(a.bansOn(named), func(b bans.Ban) bool { return !filter.matchesMaker(&b) })
	}
	if filter.within.IsValid() || len(named) == 0 {
		selected = append(selected, slices.DeleteFunc(a.Table.All(), func(b bans.Ban) bool { return !filter.matches(&b) })...)
	}
	selected = slices.DeleteFunc(distinct(selected), func(b bans.Ban) bool { return !b.Origin.Liftable() })

	a.Table.RemoveBy(by, selected)
	var touched []netip.Prefix
	for _, b := range selected {
		touched = append(touched, b.Prefix)
	}
	if filter.within.IsValid() {
		named = append(named, filter.within)
	}
	var remaining []bans.Ban
	for _, prefix := range named {
		// Whoever lifts only the bans with their own reason has no say over the score.
		if filter.reason == "" {
			a.Pardon(prefix)
		}
		remaining = append(remaining, a.covering(now, prefix)...)
	}
	a.Logger.Info("unbanned by hand", "count", len(selected), "by", by)
	// A failure of the disk or the kernel must not skip the first, or the remote bans would come back.
	unseen, err := a.ShareUnban(now, selected, req)
	if err := errors.Join(err, a.Commit(touched)); err != nil {
		return result, err
	}
	return control.UnbanResult{
		Lifted:    a.banRows(now, distinct(append(running(now, selected), unseen...))),
		Remaining: a.banRows(now, running(now, distinct(remaining))),
	}, nil
}

// bansOn returns the bans on exactly these prefixes. An address also stands for
// its source, since that is what an automatic ban names.
func (a *Admin) bansOn(prefixes []netip.Prefix) (found []bans.Ban) {
	for _, prefix := range prefixes {
		found = append(found, a.Table.At(prefix)...)
		if source := a.Guard.Source(prefix.Addr()); cidr.Covers(source, prefix) {
			found = append(found, slices.DeleteFunc(a.Table.At(source), func(b bans.Ban) bool { return b.Origin != bans.Auto && b.Origin != bans.Remote })...)
		}
	}
	return found
}
