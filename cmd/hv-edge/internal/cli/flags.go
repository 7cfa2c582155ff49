package cli

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge"
)

func (a *app) withJSON(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return command
}

// overrides are the flags that stand in for a top-level key of the configuration.
var overrides = []struct {
	key, usage string
	repeatable bool
}{
	{"listen", "`address` to serve on, repeatable (default 127.0.0.1:8443)", true},
	{"profile", "preset limits, by `name`: hashiverse, web (the default with --upstream) or strict", false},
	{"upstream", "`URL` of a server to guard instead of the node: http://, https:// or unix:", false},
	{"backend", "kernel `layers`: auto (default), none, or any of xdp,nftables,ipset", false},
	{"network", "Hashiverse network, by `name`: dev (default) or main", false},
	{"bootstrap", "`address` of a Hashiverse server, repeatable", true},
}

// switches are the flags without a value, and what each stands for.
var switches = []struct{ flag, key, value, usage string }{
	{"trust-verdicts", "trust_verdicts", "true", "act on the upstream's Hv-Verdict header"},
	{"observe", "mode", "observe", "decide and report everything, but drop nothing"},
}

// withConfig adds --config, and the flags that override these keys.
func (a *app) withConfig(command *cobra.Command, keys ...string) *cobra.Command {
	flags := command.Flags()
	flags.StringVar(&a.configPath, "config", os.Getenv("HV_EDGE_CONFIG"), "TOML `file` ($HV_EDGE_CONFIG; else "+config.DefaultPath+" if it exists)")
	for _, o := range overrides {
		switch {
		case !slices.Contains(keys, o.key):
		case o.repeatable:
			flags.StringSlice(o.key, nil, o.usage)
		default:
			flags.String(o.key, "", o.usage)
		}
	}
	return command
}

func (a *app) withAllOverrides(command *cobra.Command) *cobra.Command {
	var keys []string
	for _, o := range overrides {
		keys = append(keys, o.key)
	}
	for _, s := range switches {
		command.Flags().Bool(s.flag, false, s.usage)
	}
	return a.withConfig(command, keys...)
}

func (a *app) loadConfig(command *cobra.Command) (*config.Config, error) {
	var given []config.Flag
	for _, o := range overrides {
		flag := command.Flags().Lookup(o.key)
		if flag == nil || !flag.Changed {
			continue
		}
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		given = append(given, config.Flag{Key: o.key, Values: values})
	}
	for _, s := range switches {
		if flag := command.Flags().Lookup(s.flag); flag != nil && flag.Value.String() == "true" {
			given = append(given, config.Flag{Key: s.key, Values: []string{s.value}})
		}
	}
	path := a.configPath
	if _, err := os.Stat(config.DefaultPath); path == "" && !errors.Is(err, fs.ErrNotExist) {
		path = config.DefaultPath
	}
	return config.Load(path, given...)
}

func parsePrefixes(args []string) ([]netip.Prefix, error) {
	prefixes := make([]netip.Prefix, len(args))
	for i, arg := range args {
		var err error
		if prefixes[i], err = edge.ParsePrefix(strings.TrimSpace(arg)); err != nil {
			return nil, usageError{err}
		}
	}
	return prefixes, nil
}

func needsPrefixes(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return usagef("name at least one address or prefix")
	}
	return nil
}

func parseFor(text string) (time.Duration, error) {
	d, err := units.ParseTerm(text)
	if err != nil {
		return 0, usagef("--for: %w", err)
	}
	return d, nil
}

func addWithin(command *cobra.Command, within *netip.Prefix, what string) {
	command.Flags().Func("within", "only "+what+" inside this `prefix`", func(text string) (err error) {
		*within, err = edge.ParsePrefix(text)
		return err
	})
}

// selection is the --within and --origin flags.
type selection struct {
	within netip.Prefix
	origin string
}

func (s *selection) addFlags(command *cobra.Command) {
	addWithin(command, &s.within, "bans")
	command.Flags().Func("origin", "only bans of this `origin`: auto, manual, list, ipset or remote", func(text string) error {
		if s.origin = text; !slices.Contains(origins, text) {
			return errors.New("use " + strings.Join(origins, ", "))
		}
		return nil
	})
}

var origins = []string{"auto", "manual", "list", "ipset", "remote"}
