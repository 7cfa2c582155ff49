package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

// pageRows is how much of a long answer is printed at a time.
const pageRows = 200

func (a *app) bansCommand() *cobra.Command {
	var only selection
	var order, format, by string
	var countries, networks []string
	var asCSV, wide bool
	command := a.withJSON(&cobra.Command{
		Use:   "bans",
		Short: "List the bans in force",
		Long: `List the bans in force. The block lists' entries appear with --origin list or --within.

RUNG is an automatic ban's step on the ladder of ban lengths (limits.ladder): each
repeat takes the next one. A soft ban is a short one that takes no step.
DROPPED counts the packets that XDP has dropped for it, and LAST is how long ago.
A flood's are estimated from a sample. PLACE needs geo.files.`,
		Example: `  hv-edge bans --sort age | tail
  hv-edge bans --within 198.51.100.0/24 --origin auto
  hv-edge bans --by asn --country NL
  hv-edge bans --format ipset | ipset restore`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if asCSV && format != "" || (a.json || by != "") && (asCSV || format != "") {
				return usagef("choose one of --format, --csv and --json; --by goes only with the last")
			}
			if asCSV {
				format = "csv"
			}
			query := url.Values{"within": {string(only.within.AppendTo(nil))}, "origin": {only.origin}, "sort": {order}, "country": countries, "asn": networks}
			each := func(visit func(control.Ban) error) error {
				return socket.Each(command.Context(), a.stateDir, control.RouteBans, query, true, visit)
			}
			if by != "" {
				return a.showBanGroups(by, each)
			}
			if format == "" && !a.json {
				return a.printBanTable(command.Context(), each, wide, only == (selection{}))
			}
			bans := []control.Ban{}
			if err := each(func(b control.Ban) error { bans = append(bans, b); return nil }); err != nil {
				return err
			}
			return a.show(bans, func() {
				if format == "csv" && wide {
					writeWideCSV(a.out, bans)
				} else {
					banFormats[format](a.out, time.Now(), bans)
				}
			})
		},
	})
	only.addFlags(command)
	addFlag(command, &countries, "country", "", "only bans in these `countries`, such as NL,BE", listOf(`^()([A-Z]{2})$`, "a country's two letters"))
	addFlag(command, &networks, "asn", "", "only bans in these `networks`, such as AS64500", listOf(`^(AS)?([1-9]\d{0,9})$`, "a network's number, such as AS64500"))
	addFlag(command, &by, "by", "", "count the bans by this `column`: reason, country, asn or subnet", oneOf(slices.Sorted(maps.Keys(banGroups))...))
	addFlag(command, &order, "sort", "address", "sort by `column`: address, age (newest last), left or dropped", oneOf("address", "age", "left", "dropped"))
	command.Flags().BoolVar(&wide, "wide", false, "show drops and places even if there are none, and add them to CSV")
	command.Flags().BoolVar(&asCSV, "csv", false, "the same as --format csv")
	addFlag(command, &format, "format", "", "export in this `format`: csv, plain, ipset (for ipset restore) or nft (for nft -f)",
		oneOf(append(slices.Sorted(maps.Keys(banFormats)), "")...))
	return command
}

// listOf parses a flag's items, in capitals, into the pattern's second group.
func listOf(pattern, what string) func(string) ([]string, error) {
	return func(text string) (items []string, err error) {
		for item := range strings.SplitSeq(text, ",") {
			match := regexp.MustCompile(pattern).FindStringSubmatch(strings.ToUpper(strings.TrimSpace(item)))
			if match == nil {
				return nil, fmt.Errorf("%.40q is not %s", item, what)
			}
			items = append(items, match[2])
		}
		return items, nil
	}
}

// printBanTable prints each page as it comes.
func (a *app) printBanTable(ctx context.Context, each func(func(control.Ban) error) error, wide, unfiltered bool) error {
	status, statusErr := daemon.GetStatus(ctx, a.stateDir)
	t := banTable{drops: wide || slices.ContainsFunc(status.Layers, func(l control.Layer) bool { return l.Name == "xdp" && l.Active }), places: wide}
	var page []control.Ban
	byOrigin, total := map[string]int{}, 0
	err := each(func(b control.Ban) error {
		byOrigin[b.Origin]++
		if page, total = append(page, b), total+1; len(page) < pageRows {
			return nil
		}
		t.write(a.out, page)
		page = page[:0]
		return a.out.Flush()
	})
	if err != nil {
		return err
	}
	if total == 0 {
		a.printLine("No bans.")
	} else {
		t.write(a.out, page)
		a.printLine("")
		a.printLine("%s: %s", plural(total, "ban"), tally(byOrigin))
	}
	if listed := status.Bans["list"]; listed > 0 && unfiltered {
		a.printLine("The block lists hold %s more: see \"hv-edge lists show\".", commas(listed))
	}
	if statusErr == nil && status.Mode.Name == control.Observe {
		a.printLine("%s", observingNote)
	}
	return nil
}

func (a *app) printBans(bans []control.Ban) { new(banTable).write(a.out, bans) }

// banTable has the columns that its first page has a use for.
type banTable struct {
	rows          *table
	drops, places bool
}

func (t *banTable) write(w io.Writer, bans []control.Ban) {
	now := time.Now()
	if t.rows == nil {
		t.drops = t.drops || slices.ContainsFunc(bans, func(b control.Ban) bool { return b.Dropped > 0 })
		t.places = t.places || slices.ContainsFunc(bans, func(b control.Ban) bool { return b.Place != control.Place{} })
		t.rows = newTable(slices.Concat([]string{"ADDRESS", "ORIGIN", ">RUNG", ">AGE", ">LEFT", "REASON"}, cellsIf(t.drops, ">DROPPED", ">LAST"), cellsIf(t.places, "PLACE"))...)
	}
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
		t.rows.add(slices.Concat([]string{units.Prefix(b.Prefix), originOf(b), rung, units.Rough(now.Sub(b.Since)), timeLeft(now, b.Expires), reason},
			cellsIf(t.drops, effectCells(b.Effect)...), cellsIf(t.places, describePlace(b.Place)))...)
	}
	t.rows.write(w)
}

func effectCells(e control.Effect) []string {
	if e.Dropped == 0 {
		return []string{"0", "-"}
	}
	return []string{commas(e.Dropped), units.Rough(time.Since(e.LastDropped))}
}

func originOf(b control.Ban) string {
	if b.Host == "" {
		return b.Origin
	}
	return b.Origin + ":" + b.Host
}
