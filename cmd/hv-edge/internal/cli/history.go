package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

func (a *app) historyCommand() *cobra.Command {
	var when period
	var events []string
	var follow, erase bool
	command := a.withJSON(&cobra.Command{
		Use:   "history [PREFIX]",
		Short: "List what has happened, to one address or to all",
		Long: `List what has happened, oldest first: all that concerns PREFIX, or else the last day.
Refusals, offences and dropped packets are summed by the minute.

` + timesHelp,
		Example: `  hv-edge history 198.51.100.7 --since tuesday --until wednesday
  hv-edge history --since 2h --event banned,unbanned
  hv-edge history --follow
  sudo hv-edge history 198.51.100.7 --erase`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			prefixes, err := parsePrefixes(args)
			switch {
			case err != nil:
				return err
			case erase && len(args) == 0:
				return usagef("--erase needs an address or prefix")
			case erase:
				return a.erase(command.Context(), prefixes[0])
			case follow && len(args) == 0:
				when.since = cmp.Or(when.since, when.now.Add(-time.Minute))
			case len(args) == 0:
				when.lastDay()
			}
			query, err := when.query()
			if err != nil {
				return err
			}
			for _, event := range events {
				if _, err := oneOf(control.Events()...)(event); err != nil {
					return usagef("--event: %w", err)
				}
			}
			query["event"], query["follow"] = events, []string{fmt.Sprint(follow)}
			for _, prefix := range prefixes {
				query.Set("prefix", prefix.String())
			}
			return a.printHistory(command.Context(), query, follow)
		},
	})
	when.addFlags(command)
	command.Flags().StringSliceVar(&events, "event", nil, "only these `events`, such as banned, refused or dropped")
	command.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing new events; with --json, one on each line")
	command.Flags().BoolVar(&erase, "erase", false, "delete all that is recorded about PREFIX")
	command.MarkFlagsMutuallyExclusive("follow", "until")
	for _, other := range []string{"follow", "since", "until", "event"} {
		command.MarkFlagsMutuallyExclusive("erase", other)
	}
	return command
}

func (a *app) printHistory(ctx context.Context, query url.Values, follow bool) error {
	count, lines := 0, a.historyLines()
	err := socket.Each(ctx, a.stateDir, control.RouteHistory, query, false, func(r control.Record) (err error) {
		switch count++; {
		case !a.json:
			lines(r)
		case follow:
			err = json.NewEncoder(a.out).Encode(r)
		default:
			// The list may be too long to hold.
			text, _ := json.MarshalIndent(r, "  ", "  ") // It has just been decoded.
			_, err = fmt.Fprintf(a.out, "%c\n  %s", ",["[max(0, 2-count)], text)
		}
		if follow || count%pageRows == 0 {
			return a.out.Flush()
		}
		return err
	})
	switch {
	case follow && ctx.Err() != nil:
		return nil //nolint:nilerr // An interrupt is how following ends.
	case err != nil:
		return err
	case a.json && count == 0:
		a.printLine("[]")
	case a.json:
		fmt.Fprintln(a.out, "\n]")
	case count == 0 && (query.Has("since") || query.Has("until")):
		a.printLine("Nothing is recorded in that period.")
	case count == 0:
		a.printLine("Nothing is recorded.")
	}
	return nil
}

// historyLines prints records as they come, under a heading.
func (a *app) historyLines() func(control.Record) {
	const layout = "%-19s  %-10s  %-*s  %s"
	width := 0
	return func(r control.Record) {
		address := "-"
		if r.Prefix.IsValid() {
			address = units.Prefix(r.Prefix)
		}
		first := width == 0
		if width = max(width, len("198.51.100.255"), len(address)); first {
			a.printLine(layout, "TIME ("+r.Time.Local().Format("MST")+")", "EVENT", width, "ADDRESS", "DETAIL")
		}
		a.printLine("%s", strings.TrimSpace(fmt.Sprintf(layout, r.Time.Local().Format(time.DateTime), r.Event, width, address, describeRecord(r))))
		a.printEvidence(r.Evidence)
	}
}

func describeRecord(r control.Record) string {
	var parts []string
	add := func(when bool, text string) {
		if when {
			parts = append(parts, text)
		}
	}
	term := "forever"
	if !r.Expires.IsZero() {
		term = "for " + units.Rough(r.Expires.Sub(r.Time))
	}
	packets := r.Event == "dropped" || r.Event == "expired" || r.Event == "unbanned"
	add(r.Origin != "", r.Origin)
	add(r.Event == "banned" || r.Event == "allowed" || !r.Expires.IsZero(), term)
	add(r.Soft, "soft")
	add(r.Known, "a known source")
	add(r.By != "", "by "+r.By)
	add(r.Count > 0 && packets, plural(int(r.Count), "packet")+" dropped")
	add(r.Event == "crowd", commas(r.Count)+"% of strangers' requests")
	add(r.Count > 1 && !packets && r.Event != "crowd", commas(r.Count)+" times")
	if r.Event == "refused" {
		r.Reason = describeRefusal(r.Reason)
	}
	text := joinSome(": ", strings.Join(parts, ", "), r.Reason)
	if place := describePlace(r.Place); place != "" {
		text += " [" + place + "]"
	}
	return text
}

func (a *app) printEvidence(offences []control.Evidence) {
	for _, e := range offences {
		labelled := func(label, value string) string {
			if value == "" || value == "0" {
				return ""
			}
			return label + " " + value
		}
		milliseconds := func(ms float64) string {
			if ms == 0 {
				return ""
			}
			return roundTrip(&ms) + " ms"
		}
		a.printLine("    %s  %dx %s", e.Time.Local().Format(time.TimeOnly), e.Count, joinSome(", ", joinSome(": ", e.Rule, e.Detail), labelled("on", e.Service), labelled("port", fmt.Sprint(e.Port))))
		for _, line := range []string{
			labelled("request", joinSome(" ", e.Method, e.Path)), labelled("sent   ", e.Sent), labelled("log    ", e.Line), labelled("agent  ", e.UserAgent),
			labelled("link   ", joinSome(", ", labelled("JA4", e.Fingerprint), labelled("kernel", milliseconds(e.KernelRTT)), labelled("app", milliseconds(e.AppRTT)))),
		} {
			if line != "" {
				a.printLine("              %s", line)
			}
		}
	}
}

// joinSome leaves out the empty parts.
func joinSome(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

func describeNetwork(p control.Place) string {
	if p.ASN == 0 {
		return ""
	}
	return joinSome(" ", fmt.Sprint("AS", p.ASN), p.Network)
}

func describePlace(p control.Place) string { return joinSome(" ", p.Country, describeNetwork(p)) }
