package cli

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"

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
		return valueOr(a.Expires, never).Compare(valueOr(b.Expires, never))
	},
}

func (a *app) bansCommand() *cobra.Command {
	var only selection
	var order, format string
	var asCSV bool
	command := a.withJSON(&cobra.Command{
		Use:   "bans",
		Short: "List the bans in force",
		Long: `List the bans in force. The block lists' entries appear with --origin list or --within.

RUNG is an automatic ban's step on the ladder of ban lengths (limits.ladder): each
repeat takes the next one. A soft ban is a short one that takes no step.`,
		Example: `  hv-edge bans --sort age | tail
  hv-edge bans --within 198.51.100.0/24 --origin auto
  hv-edge bans --format ipset | ipset restore`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if asCSV && format != "" || a.json && (asCSV || format != "") {
				return usagef("choose one of --format, --csv and --json")
			}
			if asCSV {
				format = "csv"
			}
			query := url.Values{"within": {string(only.within.AppendTo(nil))}, "origin": {only.origin}}
			bans, err := socket.Get[[]control.Ban](command.Context(), a.stateDir, control.RouteBans, query)
			if err != nil {
				return err
			}
			slices.SortStableFunc(bans, banOrders[order])
			if format != "" {
				banFormats[format](a.out, time.Now(), bans)
				return nil
			}
			return a.show(bans, func() {
				a.printBansWithTotal(bans)
				status, err := daemon.GetStatus(command.Context(), a.stateDir)
				if listed := status.Bans["list"]; listed > 0 && only == (selection{}) {
					a.printLine("The block lists hold %s more: see \"hv-edge lists show\".", commas(listed))
				}
				if err == nil && status.Mode.Name == control.Observe {
					a.printLine("%s", observingNote)
				}
			})
		},
	})
	only.addFlags(command)
	addFlag(command, &order, "sort", "address", "sort by `column`: address, age (newest last) or left", oneOf(slices.Sorted(maps.Keys(banOrders))...))
	command.Flags().BoolVar(&asCSV, "csv", false, "the same as --format csv")
	addFlag(command, &format, "format", "", "export in this `format`: csv, plain, ipset (for ipset restore) or nft (for nft -f)",
		oneOf(append(slices.Sorted(maps.Keys(banFormats)), "")...))
	return command
}

func (a *app) printBansWithTotal(bans []control.Ban) {
	if len(bans) == 0 {
		a.printLine("No bans.")
		return
	}
	a.printBans(bans)
	byOrigin := map[string]int{}
	for _, b := range bans {
		byOrigin[b.Origin]++
	}
	a.printLine("")
	a.printLine("%s: %s", plural(len(bans), "ban"), tally(byOrigin))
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
	if b.Host == "" {
		return b.Origin
	}
	return b.Origin + ":" + b.Host
}
