package edge

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/allow"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

const longestDuration = 100 * 365 * 24 * time.Hour

func (e *Edge) ban(now time.Time, req control.BanRequest) (result control.BanResult, err error) {
	prefixes, expires, err := readTerms(now, req.Prefixes, req.For)
	if err != nil {
		return result, err
	}
	if utf8.RuneCountInString(req.Reason) > bans.MaxReason {
		return result, refusef("the reason is longer than %d characters", bans.MaxReason)
	}
	var wanted []bans.Ban
	var spared []allow.Entry
	for _, prefix := range prefixes {
		if entry := e.lists.spared.Match(now, prefix); entry.Kind != allow.None {
			return result, refusef("%s cannot be banned: it is %s", address.Text(prefix), describeSpared(entry))
		}
		spared = append(spared, e.lists.spared.Within(now, prefix)...)
		wanted = append(wanted, bans.Ban{Prefix: prefix, Reason: bans.CleanReason(req.Reason), Since: now, Expires: expires})
	}
	made, kept, err := e.table.Add(now, wanted)
	if err != nil {
		return result, refusal{err}
	}
	e.config.Logger.Info("banned by hand", "first", prefixes[0], "count", len(prefixes), "why", req.Reason)
	if err := e.commit(prefixes); err != nil {
		return result, err
	}
	return control.BanResult{
		Made: e.banRows(now, made), Kept: e.banRows(now, kept),
		Spared: allowRows(now, spared), EnforcedBy: e.enforcedBy(e.mirror.layers()),
	}, nil
}

// commit returns nil once the table's change to these prefixes is on disk, in
// the kernel, and felt by open connections.
func (e *Edge) commit(prefixes []netip.Prefix) error {
	defer e.front.CloseBarred()
	return errors.Join(e.saver.save(prefixes...), kernelFailure(e.mirror.syncBans(prefixes...)))
}

// ErrNotInKernel marks a change that was made, but that the kernel refused. The write is retried.
var ErrNotInKernel = errors.New("the change holds at accept, but not yet in the kernel (see status)")

func kernelFailure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotInKernel, err)
}

func (e *Edge) unban(now time.Time, req control.UnbanRequest) (result control.UnbanResult, err error) {
	filter, err := newBanFilter(req.Within, req.Origin)
	if err != nil {
		return result, err
	}
	filter.host, filter.reason = req.Host, bans.CleanReason(req.Reason)
	if filter.byOrigin && !filter.origin.Liftable() {
		return result, refusef("bans of origin %s are lifted by editing the %[1]s that they come from", req.Origin)
	}
	var named []netip.Prefix
	var selected []bans.Ban
	if len(req.Prefixes) > 0 || filter == (banFilter{}) {
		if named, _, err = readTerms(now, req.Prefixes, 0); err != nil {
			return result, err
		}
		selected = slices.DeleteFunc(e.bansOn(named), func(b bans.Ban) bool { return !filter.matchesMaker(&b) })
	}
	if filter.within.IsValid() || len(named) == 0 {
		selected = append(selected, slices.DeleteFunc(e.table.All(), func(b bans.Ban) bool { return !filter.matches(&b) })...)
	}
	selected = slices.DeleteFunc(distinct(selected), func(b bans.Ban) bool { return !b.Origin.Liftable() })

	e.table.Remove(selected)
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
			e.guard.Pardon(prefix)
		}
		remaining = append(remaining, e.covering(now, prefix)...)
	}
	e.config.Logger.Info("unbanned by hand", "count", len(selected))
	// A failure of the disk or the kernel must not skip the first, or the remote bans would come back.
	unseen, err := e.shareUnban(now, selected, req)
	if err := errors.Join(err, e.commit(touched)); err != nil {
		return result, err
	}
	return control.UnbanResult{
		Lifted:    e.banRows(now, distinct(append(running(now, selected), unseen...))),
		Remaining: e.banRows(now, running(now, distinct(remaining))),
	}, nil
}

// bansOn returns the bans on exactly these prefixes. An address also stands for
// its source, since that is what an automatic ban names.
func (e *Edge) bansOn(prefixes []netip.Prefix) (found []bans.Ban) {
	for _, prefix := range prefixes {
		found = append(found, e.table.At(prefix)...)
		if source := e.guard.Source(prefix.Addr()); address.Covers(source, prefix) {
			found = append(found, slices.DeleteFunc(e.table.At(source), func(b bans.Ban) bool { return b.Origin != bans.Auto && b.Origin != bans.Remote })...)
		}
	}
	return found
}

func (e *Edge) allowAdd(now time.Time, req control.AllowRequest) ([]control.Allowed, error) {
	prefixes, expires, err := readTerms(now, req.Prefixes, req.For)
	if err != nil {
		return nil, err
	}
	var entries []allow.Entry
	for _, prefix := range prefixes {
		entries = append(entries, allow.Manual(prefix, expires))
	}
	if entries, err = e.lists.addManual(now, entries); err != nil {
		return nil, err
	}
	e.config.Logger.Info("allowed by hand", "first", prefixes[0], "count", len(prefixes))
	return allowRows(now, entries), kernelFailure(e.applyAllowed())
}

func (e *Edge) allowRemove(now time.Time, req control.AllowRequest) ([]control.Allowed, error) {
	prefixes, _, err := readTerms(now, req.Prefixes, 0)
	if err != nil {
		return nil, err
	}
	removed, err := e.lists.removeManual(now, prefixes)
	if err != nil {
		return nil, err
	}
	e.config.Logger.Info("no longer allowed", "first", prefixes[0], "count", len(prefixes))
	return allowRows(now, removed), kernelFailure(e.applyAllowed())
}

// readTerms checks a request's prefixes and duration. It returns the prefixes
// masked, sorted and without repeats, and the expiry, which is zero for ever.
func readTerms(now time.Time, given []netip.Prefix, duration time.Duration) (prefixes []netip.Prefix, expires time.Time, err error) {
	if len(given) == 0 || slices.ContainsFunc(given, func(p netip.Prefix) bool { return !p.IsValid() }) {
		return nil, expires, refusef("name at least one prefix, and no empty one")
	}
	if expires, err = readExpiry(now, duration); err != nil {
		return nil, expires, err
	}
	for _, prefix := range given {
		prefixes = append(prefixes, address.Masked(prefix))
	}
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	return slices.Compact(prefixes), expires, nil
}

func readExpiry(now time.Time, duration time.Duration) (expires time.Time, err error) {
	if duration < 0 || duration > longestDuration {
		return expires, refusef("the duration must be between 0 and 100 years, not %v", duration)
	}
	if duration > 0 {
		expires = now.Add(duration)
	}
	return expires, nil
}
