package admin

import (
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// busiestRows is enough for a tall terminal.
const busiestRows = 32

func (a *Admin) busiest(now time.Time) control.Busiest {
	rows := func(list []guard.Activity) []control.Activity {
		converted := make([]control.Activity, len(list))
		for i, activity := range list {
			converted[i] = control.Activity{
				Prefix: activity.Prefix, Connections: activity.Connections, Attempts: activity.Attempts, Requests: activity.Requests, Place: a.place(activity.Prefix),
			}
		}
		return converted
	}
	sources, subnets := a.Supervisor.Busiest(now, busiestRows)
	return control.Busiest{Sources: rows(sources), Subnets: rows(subnets), NewestBans: a.banRows(now, a.Table.Newest(now, busiestRows)), Trend: a.seen.series(), Crowd: a.crowd()}
}
