package bans

import (
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// mostReasons is how many manual bans one prefix holds. Beyond it, those that end first give way.
const mostReasons = 8

// Add records manual bans: all of them, or none if they exceed the quota, which counts prefixes.
// No ban shortens another, so where an earlier one lasts longer, that is reported as kept.
func (t *Table) Add(now time.Time, bans []Ban) (made, kept []Ban, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &t.origins[Manual]
	for t.evictEnded(now, s) {
	}
	fresh := map[netip.Prefix]struct{}{}
	for _, b := range bans {
		if s.get(b.Prefix) == nil {
			fresh[b.Prefix] = struct{}{}
		}
	}
	if len(fresh) > 0 && s.held()+len(fresh) > s.quota {
		return nil, nil, fmt.Errorf("no room for %d more manual bans: %d of %d are in use (host.manual_bans)", len(fresh), s.held(), s.quota)
	}
	for _, b := range bans {
		b.Origin = Manual
		if old := s.get(b.Prefix); old != nil && old.Outlasts(&b) {
			kept = append(kept, old.Ban)
		}
		if t.addManual(b) {
			made = append(made, b)
			t.emit(Event{Kind: Banned, Ban: b})
		}
	}
	return made, kept, nil
}

// addManual keeps the longest ban for each reason, so that a fail2ban jail can lift its own and no other.
func (t *Table) addManual(b Ban) (held bool) {
	all := t.manualAt(b.Prefix)
	if slices.ContainsFunc(all, func(old Ban) bool { return old.Reason == b.Reason && old.Outlasts(&b) }) {
		return false
	}
	if i := slices.IndexFunc(all, func(old Ban) bool { return old.Reason == b.Reason && old.Running(b.Since) }); i >= 0 {
		b.Effect = all[i].Effect
	}
	all = withoutReason(all, b.Reason)
	longer := 0
	for longer < len(all) && all[longer].Outlasts(&b) {
		longer++
	}
	all = slices.Insert(all, longer, b)
	t.setManual(all[:min(len(all), mostReasons)])
	return longer < mostReasons
}

func (t *Table) removeManual(b Ban) {
	all := t.manualAt(b.Prefix)
	switch rest := withoutReason(all, b.Reason); len(rest) {
	case len(all):
	case 0:
		t.lift(t.origins[Manual].get(b.Prefix))
	default:
		t.setManual(rest)
		t.emit(Event{Kind: Lifted, Ban: b})
	}
}

// manualAt returns a prefix's manual bans, the one that ends last first.
func (t *Table) manualAt(prefix netip.Prefix) []Ban {
	if r := t.origins[Manual].get(prefix); r != nil {
		return t.collect(nil, r)
	}
	return nil
}

func (t *Table) setManual(all []Ban) {
	if prefix := all[0].Prefix; len(all) > 1 {
		t.outlasted[prefix] = all[1:]
	} else {
		delete(t.outlasted, prefix)
	}
	t.put(all[0])
}

func withoutReason(all []Ban, reason string) []Ban {
	return slices.DeleteFunc(all, func(b Ban) bool { return b.Reason == reason })
}
