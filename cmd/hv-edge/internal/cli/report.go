package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

const minuteLayout = "2006-01-02 15:04"

func (a *app) reportCommand() *cobra.Command {
	var when period
	var page string
	command := a.withJSON(&cobra.Command{
		Use:   "report",
		Short: "Sum up a period on one screen, or as a web page",
		Long: `Sum up a period, by default the last day: its traffic, who was banned and why, and
the bans that may have been mistakes. A taller terminal gets longer lists.

` + timesHelp,
		Example: `  hv-edge report
  hv-edge report --since 7d --html week.html`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			when.until = cmp.Or(when.until, when.now)
			when.lastDay()
			query, err := when.query()
			if err != nil {
				return err
			}
			report, err := socket.Get[control.Report](command.Context(), a.stateDir, control.RouteReport, query)
			if err != nil {
				return err
			}
			if page != "" {
				return a.writePage(page, report)
			}
			return a.show(report, func() {
				width, height, _ := term.GetSize(int(os.Stdout.Fd())) // Without a terminal, both are 0.
				for _, line := range reportLines(report, max(80, width), height) {
					a.printLine("%s", line)
				}
			})
		},
	})
	when.addFlags(command)
	command.Flags().StringVar(&page, "html", "", "write a self-contained web page to this `file`; - is standard output")
	command.MarkFlagsMutuallyExclusive("html", "json")
	return command
}

func (a *app) writePage(path string, report control.Report) error {
	var page bytes.Buffer
	if err := reportPage().Execute(&page, report); err != nil {
		return err
	}
	if path == "-" {
		_, err := page.WriteTo(a.out)
		return err
	}
	if err := os.WriteFile(path, page.Bytes(), 0o644); err != nil {
		return err
	}
	a.printLine("Wrote %s. It names addresses, so mind who gets it.", path)
	return nil
}

func fit(text string, width int) string {
	return runewidth.FillRight(runewidth.Truncate(printable(text), width, "…"), width)
}

// reportLines fits 80 by 24, and uses what more there is.
func reportLines(r control.Report, width, height int) []string {
	rows := min(10, max(3, (height-15)/3))
	lines := []string{fmt.Sprintf("%s to %s on %s", r.Since.Local().Format(minuteLayout), r.Until.Local().Format(minuteLayout+" MST"), r.Host), ""}
	for _, s := range r.Traffic {
		lines = append(lines, fmt.Sprintf("%-8s %6s  %s  peak %s/%s", s.Name, shortRate(float64(s.Total)), spark(s.Values), shortRate(float64(slices.Max(s.Values))), units.Exact(r.Step)))
	}

	lines = append(lines, "")
	wide := min(45, (width-20)/2)
	column := func(heading string, list []control.Ranked, row, width int) string {
		if row < 0 {
			return fit(heading, width-6) + "  BANS"
		} else if row >= len(list) {
			return fit("", width)
		}
		return fit(list[row].Name, width-6) + fmt.Sprintf("%6s", shortCount(int(list[row].Count)))
	}
	for row := -1; row < min(rows, max(len(r.Reasons), len(r.Networks), len(r.Services))); row++ {
		lines = append(lines, column("REASONS", r.Reasons, row, wide)+"  "+column("NETWORKS", r.Networks, row, wide)+"  "+column("SERVICES", r.Services, row, 16))
	}

	offenders := func(heading string, list []control.Offender) {
		if len(list) == 0 {
			lines = append(lines, heading+": none")
			return
		}
		t, text := newTable(heading, ">BANS", "LAST", "WHY"), new(strings.Builder)
		for _, o := range list[:min(len(list), rows)] {
			t.add(units.Prefix(o.Prefix), commas(o.Bans), o.Last.Local().Format("Jan _2 15:04"), joinSome("; ", o.Doubt, o.Reason, describePlace(o.Place)))
		}
		t.write(text)
		lines = append(lines, strings.Split(strings.TrimSpace(text.String()), "\n")...)
	}
	lines = append(lines, "")
	offenders("REPEAT OFFENDERS", r.Repeaters)
	lines = append(lines, "")
	if r.DoubtCount > rows {
		offenders(commas(r.DoubtCount)+" POSSIBLE MISTAKES", r.Doubts)
	} else {
		offenders("POSSIBLE MISTAKES", r.Doubts)
	}
	if n := len(r.Incidents); n > 0 {
		last := r.Incidents[n-1]
		lines = append(lines, "", fmt.Sprintf("%s of state; the last, on %s: %s", plural(r.IncidentCount, "change"), last.Time.Local().Format("Jan 2 15:04"), joinSome(" ", last.Event, last.Reason)))
	}
	if r.Approximate {
		lines[1] = "There were too many sources to count each, so the lists' figures may be low."
	}
	for i, line := range lines {
		lines[i] = strings.TrimRight(fit(line, width), " ")
	}
	// A rule that is cut short is of no use.
	if len(r.Crowd) > 0 {
		lines = append(append(lines, ""), crowdLines(r.Crowd, rows)...)
	}
	return lines
}
