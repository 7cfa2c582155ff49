package cli

import (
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
		Short: "Say what a list means, without a daemon",
		Long:  "Say what a list means, without a daemon. Its format is recognised by its content. - is standard input.",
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
			return show(a, check, func() {
				a.say("Format: %s. %s, covering %s in %s.", check.Format, counted(check.Entries, "entry"),
					counted(int(check.IPv4Addresses), "IPv4 address"), counted(len(check.Prefixes), "prefix")+" of both families")
				if check.Timed > 0 {
					a.say("Entries that end by themselves: %s.", figure(check.Timed))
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
	}
	if data, err = io.ReadAll(io.LimitReader(from, control.MaxListBytes+1)); len(data) > control.MaxListBytes {
		return nil, false, tooLarge
	}
	return data, regular, err
}

func (a *app) printListNotes(skipped int, warnings []string) {
	if skipped > 0 {
		a.say("Left out, as ended or not bans: %s.", counted(skipped, "entry"))
	}
	for _, warning := range warnings {
		a.say("Warning: %s.", warning)
	}
}

func (a *app) listsRemoveCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "remove NAME",
		Short:   "Remove an imported list",
		Example: "  hv-edge lists remove firehol",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			request, err := json.Marshal(control.ListRemoveRequest{Name: args[0]})
			if err != nil {
				return err
			}
			// Removing a long list takes as long as uploading one.
			removed, err := socket.Upload[control.List](command.Context(), a.stateDir, control.RouteListRemove, nil, request)
			if err != nil {
				return err
			}
			return show(a, removed, func() {
				a.say("Removed the %s list %s, with %s.", removed.Kind, removed.Name, counted(removed.Entries, "entry"))
			})
		},
	})
}

func (a *app) listsShowCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "show [NAME]",
		Short:   "Show the lists in force, their sources and their problems",
		Long:    `Show the lists in force. For their entries, use "bans --origin list" or "allow list --all".`,
		Example: "  hv-edge lists show",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			lists, err := socket.Get[[]control.List](command.Context(), a.stateDir, control.RouteLists, nil)
			if err != nil {
				return err
			}
			if len(args) > 0 {
				if lists = slices.DeleteFunc(lists, func(l control.List) bool { return l.Name != args[0] }); len(lists) == 0 {
					return fmt.Errorf("there is no list called %q", args[0])
				}
			}
			return show(a, lists, func() { a.printLists(lists) })
		},
	})
}

func (a *app) printLists(lists []control.List) {
	if len(lists) == 0 {
		a.say(`No lists. Add one with "hv-edge lists import".`)
		return
	}
	t := newTable("NAME", "KIND", ">ENTRIES", ">AGE", "FORMAT", "SOURCE")
	for _, l := range lists {
		age := "-"
		if l.Updated != nil {
			age = units.Rough(time.Since(*l.Updated))
		}
		t.add(l.Name, l.Kind, figure(l.Entries), age, l.Format, describeSource(l))
	}
	t.write(a.out)
	for _, l := range lists {
		if l.Problem != "" {
			a.say("Problem with %s: %s.", l.Name, l.Problem)
		}
		for _, warning := range l.Warnings {
			a.say("Warning for %s: %s.", l.Name, warning)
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
