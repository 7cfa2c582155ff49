package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge"
	"github.com/hv-edge/hv-edge/edge/control"
)

func (a *app) listsCommand() *cobra.Command {
	return group("lists", "Block, allow or trust the addresses in files and at URLs",
		a.listsCheckCommand(), a.listsImportCommand(), a.listsRemoveCommand(), a.listsShowCommand())
}

func (a *app) listsCheckCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "check FILE",
		Short: "Parse a list and summarise it, without a daemon",
		Long:  "Parse a list and summarise it, without a daemon. The format is detected\nfrom the content. - is standard input.",
		Example: `  hv-edge lists check firehol_level1.netset
  ipset save | hv-edge lists check - --json`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			data, _, err := readList(command, args[0])
			if err != nil {
				return err
			}
			check, err := edge.CheckList(data)
			if err != nil {
				return fmt.Errorf("%s: %w", sourceName(args[0]), err)
			}
			return a.show(check, func() {
				a.printLine("Format: %s. %s, covering %s in %s.", check.Format, plural(check.Entries, "entry"),
					plural(int(check.IPv4Addresses), "IPv4 address"), plural(len(check.Prefixes), "prefix")+" of both families")
				if check.Timed > 0 {
					a.printLine("Entries with an expiry: %s.", commas(check.Timed))
				}
				a.printListNotes(check.Skipped, check.Warnings)
			})
		},
	})
}

func sourceName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// readList also reports whether path is a regular file, which can be followed.
func readList(command *cobra.Command, path string) (data []byte, regular bool, err error) {
	tooLarge := fmt.Errorf("%s: larger than %d MiB", sourceName(path), control.MaxListBytes>>20)
	from := command.InOrStdin()
	var read bytes.Buffer
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, false, err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return nil, false, err
		}
		if info.Size() > control.MaxListBytes {
			return nil, false, tooLarge
		}
		from, regular = file, info.Mode().IsRegular()
		read.Grow(int(info.Size()) + bytes.MinRead)
	}
	if _, err = read.ReadFrom(io.LimitReader(from, control.MaxListBytes+1)); read.Len() > control.MaxListBytes {
		return nil, false, tooLarge
	}
	return read.Bytes(), regular, err
}

func (a *app) printListNotes(skipped int, warnings []string) {
	if skipped > 0 {
		a.printLine("Skipped, because they have expired or are not bans: %s.", plural(skipped, "entry"))
	}
	for _, warning := range warnings {
		a.printLine("Warning: %s.", warning)
	}
}

func (a *app) listsRemoveCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "remove NAME",
		Short:   "Remove an imported list",
		Example: "  hv-edge lists remove firehol",
		Args:    cobra.ExactArgs(1),
		RunE: showResult(a, a.printRemovedList, func(ctx context.Context, args []string) (control.List, error) {
			request, _ := json.Marshal(control.ListRemoveRequest{Name: args[0]}) // A string always marshals.
			// Removing a long list takes as long as uploading one.
			return socket.Upload[control.List](ctx, a.stateDir, control.RouteListRemove, nil, request)
		}),
	})
}

func (a *app) printRemovedList(l control.List) {
	a.printLine("Removed the %s list %s, with %s.", l.Kind, l.Name, plural(l.Entries, "entry"))
}

func (a *app) listsShowCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "show [NAME]",
		Short:   "Show the lists in force, their sources and their problems",
		Long:    `Show the lists in force. For their entries, use "bans --origin list" or "allow list --all".`,
		Example: "  hv-edge lists show",
		Args:    cobra.MaximumNArgs(1),
		RunE: showResult(a, a.printLists, func(ctx context.Context, args []string) ([]control.List, error) {
			lists, err := socket.Get[[]control.List](ctx, a.stateDir, control.RouteLists, nil)
			if err == nil && len(args) > 0 {
				if lists = slices.DeleteFunc(lists, func(l control.List) bool { return l.Name != args[0] }); len(lists) == 0 {
					err = fmt.Errorf("there is no list called %q", args[0])
				}
			}
			return lists, err
		}),
	})
}

func (a *app) printLists(lists []control.List) {
	if len(lists) == 0 {
		a.printLine(`No lists. Add one with "hv-edge lists import".`)
		return
	}
	drops := slices.ContainsFunc(lists, func(l control.List) bool { return l.Dropped > 0 })
	t := newTable(append([]string{"NAME", "KIND", ">ENTRIES", ">AGE", "FORMAT", "SOURCE"}, cellsIf(drops, ">DROPPED", ">LAST")...)...)
	for _, l := range lists {
		age := "-"
		if l.Updated != nil {
			age = units.Rough(time.Since(*l.Updated))
		}
		t.add(append([]string{l.Name, l.Kind, commas(l.Entries), age, l.Format, describeSource(l)}, cellsIf(drops, effectCells(l.Effect)...)...)...)
	}
	t.write(a.out)
	for _, l := range lists {
		if l.Problem != "" {
			a.printLine("Problem with %s: %s.", l.Name, l.Problem)
		}
		for _, warning := range l.Warnings {
			a.printLine("Warning for %s: %s.", l.Name, warning)
		}
	}
}

func describeSource(l control.List) string {
	switch {
	case l.Refresh > 0:
		return l.Source + ", fetched every " + units.Exact(l.Refresh)
	case l.Source != "":
		return l.Source + ", followed as it changes"
	case l.Configured:
		return "the configuration"
	default:
		return "a copy"
	}
}
