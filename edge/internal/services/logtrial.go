package services

import (
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/detect"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/match"
	"github.com/hv-edge/hv-edge/edge/internal/rules"
)

// RuleTrial takes an old access log through the rules as a [Watcher] would, with a ban table of its own.
type RuleTrial struct {
	// Rules are those that act on a log.
	Rules []match.Rule
	judge rules.Rules
	table *bans.Table
}

// NewRuleTrial returns a trial in which no one is banned or allowed yet.
func NewRuleTrial(all []match.Rule, host limits.Host, l limits.Limits, locate func(netip.Addr) control.Place) *RuleTrial {
	t, start := &RuleTrial{Rules: actingOnLogs(all), table: bans.NewTable(host, nil)}, time.Unix(0, 0)
	t.judge = rules.Rules{Journal: events.NewJournal(start, host), Book: &rules.Book{Locate: locate}, Guard: guard.New(guard.Config{
		Limits: limits.NewLive(host, l, nil), Bans: t.table, Allow: new(bans.AllowList), Start: start, OnKnown: func(netip.Prefix, time.Time) {},
	})}
	t.judge.Book.Set(t.Rules)
	return t
}

// Try judges a finding as of its own time. It returns the name of the rule that bans
// for it, if one does, and whether the line is settled, and so counts as no failure.
func (t *RuleTrial) Try(f detect.Finding) (bannedBy string, settled bool) {
	if banned, _ := t.table.Blocks(f.At, f.Addr); banned || f.Request == nil {
		return "", banned
	}
	ruling := (&line{Finding: f}).try(f.At, t.judge)
	if banned, _ := t.table.Blocks(f.At, f.Addr); banned && ruling.Is(match.Ban) {
		return ruling.Rule.Name, true
	}
	return "", settles(ruling)
}
