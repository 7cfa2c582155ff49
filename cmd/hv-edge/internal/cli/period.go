package cli

import (
	"cmp"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
)

const timesHelp = `A time is 2h, today, yesterday, tuesday, 14:00, "yesterday 14:00" or "2026-03-01 14:00",
in your time zone. A day alone means its start.`

// period is the --since and --until flags. The zero time is no bound.
type period struct{ now, since, until time.Time }

func (p *period) addFlags(command *cobra.Command) {
	p.now = time.Now()
	var end string
	addFlag(command, &p.since, "since", "", "start at this `time`", func(text string) (time.Time, error) { return units.ParseTime(p.now, text) })
	addFlag(command, &p.until, "until", "", "end before this `time`", func(text string) (time.Time, error) { end = text; return units.ParseTime(p.now, text) })
	command.PreRun = func(*cobra.Command, []string) {
		p.until, _ = units.ParseEnd(p.now, p.since, end) // It has been parsed, or is not given.
	}
}

// lastDay makes the period a day long, unless its start is given.
func (p *period) lastDay() { p.since = cmp.Or(p.since, cmp.Or(p.until, p.now).Add(-24*time.Hour)) }

func (p *period) query() (url.Values, error) {
	if !p.until.IsZero() && !p.since.Before(p.until) {
		return nil, usagef("--until must be later than --since; a day alone means its start, so yesterday is --since yesterday --until today")
	}
	query := url.Values{}
	for name, t := range map[string]time.Time{"since": p.since, "until": p.until} {
		if !t.IsZero() {
			query.Set(name, t.UTC().Format(time.RFC3339Nano))
		}
	}
	return query, nil
}
