package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/edge"
)

func (a *app) withJSON(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return command
}

// configFlags override the top-level key of the same name.
var configFlags = []struct {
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

// configSwitches take no value, and each set one key.
var configSwitches = []struct{ flag, key, value, usage string }{
	{"trust-verdicts", "trust_verdicts", "true", "act on the upstream's Hv-Verdict header"},
	{"observe", "mode", "observe", "decide and report everything, but drop nothing"},
}

// withConfig adds --config, and the flags that override these keys.
func (a *app) withConfig(command *cobra.Command, keys ...string) *cobra.Command {
	flags := command.Flags()
	flags.StringVar(&a.configPath, "config", os.Getenv("HV_EDGE_CONFIG"), "TOML `file` ($HV_EDGE_CONFIG; else "+config.DefaultPath+" if it exists)")
	for _, f := range configFlags {
		switch {
		case !slices.Contains(keys, f.key):
		case f.repeatable:
			flags.StringSlice(f.key, nil, f.usage)
		default:
			flags.String(f.key, "", f.usage)
		}
	}
	return command
}

func (a *app) withAllOverrides(command *cobra.Command) *cobra.Command {
	var keys []string
	for _, o := range configFlags {
		keys = append(keys, o.key)
	}
	for _, s := range configSwitches {
		command.Flags().Bool(s.flag, false, s.usage)
	}
	return a.withConfig(command, keys...)
}

func (a *app) loadConfig(command *cobra.Command) (*config.Config, error) {
	var given []config.Flag
	for _, o := range configFlags {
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
	for _, s := range configSwitches {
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

// configured makes a RunE from a function that needs the settings.
func (a *app) configured(run func(*cobra.Command, *config.Config, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		settings, err := a.loadConfig(command)
		if err != nil {
			return err
		}
		return run(command, settings, args)
	}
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

// addFlag adds a flag that is parsed into value as it is read. If there is a default, it must parse.
func addFlag[T any](command *cobra.Command, value *T, name, byDefault, usage string, parse func(string) (T, error)) {
	command.Flags().Func(name, usage, func(text string) (err error) {
		*value, err = parse(text)
		return err
	})
	if command.Flag(name).DefValue = byDefault; byDefault != "" {
		*value, _ = parse(byDefault)
	}
}

// oneOf parses a flag that takes one of a few words.
func oneOf(words ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		if !slices.Contains(words, text) {
			return "", fmt.Errorf("%.40q is not one of %s", text, strings.Join(slices.DeleteFunc(slices.Clone(words), func(w string) bool { return w == "" }), ", "))
		}
		return text, nil
	}
}

// shortenFlagError words a bad value as the configuration does: "--for: ...".
func shortenFlagError(_ *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok && invalid.GetFlag().Value.Type() == "func" {
		return fmt.Errorf("--%s: %w", invalid.GetFlag().Name, invalid.Unwrap())
	}
	return err
}

// selection is the --within and --origin flags.
type selection struct {
	within netip.Prefix
	origin string
}

func (s *selection) addFlags(command *cobra.Command) {
	addFlag(command, &s.within, "within", "", "only bans inside this `prefix`", edge.ParsePrefix)
	addFlag(command, &s.origin, "origin", "", "only bans of this `origin`: auto, manual, list, ipset or remote", oneOf("auto", "manual", "list", "ipset", "remote"))
}
