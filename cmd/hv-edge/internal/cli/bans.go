package cli

import (
	"encoding/csv"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

var banOrders = map[string]func(a, b control.Ban) int{
	"address": func(a, b control.Ban) int { return a.Prefix.Compare(b.Prefix) },
	// The newest come last, where a terminal leaves them in view.
	"age": func(a, b control.Ban) int { return a.Since.Compare(b.Since) },
	"left": func(a, b control.Ban) int {
		never := time.Unix(1<<40, 0)
		return valueOr(a.Expires, never).Compare(valueOr(b.Expires, never))
	},
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}

func (a *app) bansCommand() *cobra.Command {
	var only selection
	var order string
	var asCSV bool
	command := a.withJSON(&cobra.Command{
		Use:   "bans",
		Short: "Show the ban table",
		Example: `  hv-edge bans --sort age | tail
  hv-edge bans --within 198.51.100.0/24 --origin auto`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if banOrders[order] == nil {
				return usagef("--sort: %q is not address, age or left", order)
			}
			if asCSV && a.json {
				return usagef("choose one of --csv and --json")
			}
			query := url.Values{"within": {string(only.within.AppendTo(nil))}, "origin": {only.origin}}
			bans, err := socket.Get[[]control.Ban](command.Context(), a.stateDir, control.RouteBans, query)
			if err != nil {
				return err
			}
			slices.SortStableFunc(bans, banOrders[order])
			if asCSV {
				return a.writeBansCSV(bans)
			}
			return show(a, bans, func() {
				a.printBansWithTotal(bans)
				if status, err := a.status(command); err == nil && status.Mode.Name == "observe" {
					a.say("%s", observingNote)
				}
			})
		},
	})
	only.addFlags(command)
	command.Flags().StringVar(&order, "sort", "address", "sort by `column`: address, age (newest last) or left")
	command.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	return command
}

func (a *app) printBansWithTotal(bans []control.Ban) {
	if len(bans) == 0 {
		a.say("No bans.")
		return
	}
	a.printBans(bans)
	byOrigin := map[string]int{}
	for _, b := range bans {
		byOrigin[b.Origin]++
	}
	a.say("")
	a.say("%s: %s", counted(len(bans), "ban"), tally(byOrigin))
}

func (a *app) printBans(bans []control.Ban) {
	now := time.Now()
	t := newTable("ADDRESS", "ORIGIN", ">RUNG", ">AGE", ">LEFT", "REASON")
	for _, b := range bans {
		rung, reason := "-", b.Reason
		if b.Soft {
			rung = "soft"
		} else if b.Count > 0 {
			rung = strconv.Itoa(b.Count)
		}
		if b.Spared {
			reason = "(allowed, so not dropped) " + reason
		}
		t.add(units.Prefix(b.Prefix), originOf(b), rung, units.Rough(now.Sub(b.Since)), timeLeft(now, b.Expires), reason)
	}
	t.write(a.out)
}

func originOf(b control.Ban) string {
	return b.Origin
}

func (a *app) writeBansCSV(bans []control.Ban) error {
	rows := [][]string{{"prefix", "origin", "reason", "since", "expires", "count"}}
	for _, b := range bans {
		expires := ""
		if b.Expires != nil {
			expires = b.Expires.Format(time.RFC3339)
		}
		rows = append(rows, []string{b.Prefix.String(), originOf(b), notAFormula(b.Reason), b.Since.Format(time.RFC3339), expires, strconv.Itoa(b.Count)})
	}
	return csv.NewWriter(a.out).WriteAll(rows)
}

// notAFormula makes a spreadsheet take the cell as text.
func notAFormula(cell string) string {
	if cell = printable(cell); strings.IndexAny(cell, "=+-@") == 0 {
		return "'" + cell
	}
	return cell
}
