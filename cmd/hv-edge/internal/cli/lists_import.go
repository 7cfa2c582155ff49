package cli

import (
	"net/netip"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

// importOptions are the flags of "lists import".
type importOptions struct {
	name, kind       string
	refresh          time.Duration
	once, allowEmpty bool
}

func (a *app) listsImportCommand() *cobra.Command {
	var o importOptions
	command := a.withJSON(&cobra.Command{
		Use:   "import FILE|URL|- --name NAME",
		Short: "Put a list in force, or replace the one of that name",
		Long: `Put a list in force, or replace the one of that name: all of it, or none.

A file is followed as it changes, if the daemon's user can read it. A URL is
fetched again on a schedule. - is standard input. Whenever a list is refused,
its last good copy stays in force.`,
		Example: `  hv-edge lists import /etc/hv-edge/firehol_level1.netset --name firehol
  hv-edge lists import https://www.spamhaus.org/drop/drop_v4.json --name drop --refresh 1d
  hv-edge lists import https://www.cloudflare.com/ips-v4 --name cdn --as proxies
  ipset save abusers | hv-edge lists import - --name abusers`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			query, data, err := o.request(command, args[0])
			if err != nil {
				return err
			}
			change, err := socket.Upload[control.ListChange](command.Context(), a.stateDir, control.RouteListImport, query, data)
			if err != nil {
				return err
			}
			return a.show(change, func() { a.printListChange(change) })
		},
	})
	flags := command.Flags()
	flags.StringVar(&o.name, "name", "", "the list's `name`: letters, digits, - and _")
	addFlag(command, &o.kind, "as", "block", "the list's `kind`: block, allow or proxies", oneOf("block", "allow", "proxies"))
	addFlag(command, &o.refresh, "refresh", "6h", "`duration` between fetches of a URL", units.ParseDuration)
	flags.BoolVar(&o.once, "once", false, "copy a file, and do not follow it")
	flags.BoolVar(&o.allowEmpty, "allow-empty", false, "accept an empty list in place of one with entries, now or later")
	return command
}

// request reads a file here, since the daemon's user may not be able to.
func (o *importOptions) request(command *cobra.Command, source string) (query url.Values, data []byte, err error) {
	isURL := strings.Contains(source, "://")
	switch {
	case o.name == "":
		return nil, nil, usagef("give the list a --name")
	case isURL && o.once:
		return nil, nil, usagef("--once is for files: download the list, and import that")
	case !isURL && command.Flags().Changed("refresh"):
		return nil, nil, usagef("--refresh is for URLs: a file is followed as it changes")
	}
	query = url.Values{"name": {o.name}, "kind": {o.kind}, "allow_empty": {strconv.FormatBool(o.allowEmpty)}}
	if isURL {
		query.Set("url", source)
		query.Set("refresh", o.refresh.String())
		return query, nil, nil
	}
	data, regular, err := readList(command, source)
	if err != nil || !regular || o.once {
		return query, data, err
	}
	path, err := filepath.Abs(source)
	query.Set("file", path)
	return query, data, err
}

func (a *app) printListChange(c control.ListChange) {
	a.printLine("The %s list %s has %s (%s): %s added, %s removed.", c.Kind, c.Name, plural(c.Entries, "entry"), c.Format, commas(c.Added), commas(c.Removed))
	a.printSome("+", c.SomeAdded, c.Added)
	a.printSome("-", c.SomeRemoved, c.Removed)
	a.printLine("Source: %s.", describeSource(c.List))
	a.printListNotes(c.Skipped, c.Warnings)
}

func (a *app) printSome(sign string, some []netip.Prefix, total int) {
	for _, prefix := range some {
		a.printLine("  %s %s", sign, units.Prefix(prefix))
	}
	if total > len(some) {
		a.printLine("  %s %s more", sign, commas(total-len(some)))
	}
}
