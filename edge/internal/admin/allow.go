package admin

import (
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

func (a *Admin) allowAdd(now time.Time, by string, req control.AllowRequest) ([]control.Allowed, error) {
	prefixes, expires, err := readTerms(now, req.Prefixes, req.For)
	if err != nil {
		return nil, err
	}
	var entries []bans.AllowEntry
	for _, prefix := range prefixes {
		entries = append(entries, bans.AllowByHand(prefix, expires))
	}
	if entries, err = a.Allow(now, entries); entries != nil {
		a.Logger.Info("allowed by hand", "first", prefixes[0], "count", len(prefixes), "by", by)
	}
	for _, e := range entries {
		a.history.Add(control.Record{Time: now, Event: "allowed", Prefix: e.Prefix, Origin: "manual", By: by, Expires: bans.Rebase(now, e.Expires)})
	}
	return allowRows(now, entries), err
}

func (a *Admin) allowRemove(now time.Time, by string, req control.AllowRequest) ([]control.Allowed, error) {
	prefixes, _, err := readTerms(now, req.Prefixes, 0)
	if err != nil {
		return nil, err
	}
	removed, err := a.Disallow(now, prefixes)
	if removed != nil {
		a.Logger.Info("no longer allowed", "first", prefixes[0], "count", len(prefixes), "by", by)
	}
	for _, e := range removed {
		a.history.Add(control.Record{Time: now, Event: "disallowed", Prefix: e.Prefix, Origin: "manual", By: by})
	}
	return allowRows(now, removed), err
}

func allowRows(now time.Time, entries []bans.AllowEntry) []control.Allowed {
	rows := make([]control.Allowed, len(entries))
	for i, e := range entries {
		rows[i] = control.Allowed{Prefix: e.Prefix, Kind: e.Kind.String(), From: e.From, Expires: expiry(now, e.Expires)}
	}
	return rows
}
