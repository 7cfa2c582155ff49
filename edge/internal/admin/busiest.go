package admin

import (
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// busiestRows is enough for a tall terminal.
const busiestRows = 32

func (a *Admin) busiest(now time.Time) control.Busiest {
	rows := func(list []guard.Activity) []control.Activity {
		converted := make([]control.Activity, len(list))
		for i, activity := range list {
			converted[i] = control.Activity(activity)
		}
		return converted
	}
	sources, subnets := a.Supervisor.Busiest(now, busiestRows)
	return control.Busiest{Sources: rows(sources), Subnets: rows(subnets), NewestBans: a.banRows(now, newest(running(now, a.Table.All())))}
}

// newest keeps the latest few, without sorting what may be a very long list.
func newest(all []bans.Ban) (latest []bans.Ban) {
	for _, b := range all {
		if i, _ := slices.BinarySearchFunc(latest, b, func(x, y bans.Ban) int { return y.Since.Compare(x.Since) }); i < busiestRows {
			latest = slices.Insert(latest[:min(len(latest), busiestRows-1)], i, b)
		}
	}
	return latest
}
