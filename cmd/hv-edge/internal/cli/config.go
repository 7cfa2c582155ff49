package cli

import (
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/edge"
)

func (a *app) configCommand() *cobra.Command {
	return group("config", "Check or print the configuration",
		a.configReader("check", "Check the configuration, and the lists and certificate that it names", a.checkConfig),
		a.configReader("show", "Print every effective setting", func(c *config.Config) error {
			return a.show(c, func() { fmt.Fprint(a.out, c.TOML()) })
		}),
	)
}

func (a *app) configReader(name, short string, use func(*config.Config) error) *cobra.Command {
	return a.withJSON(a.withAllOverrides(&cobra.Command{
		Use:     name + " [FILE]",
		Short:   short,
		Example: "  hv-edge config " + name + " hv-edge.toml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 1 {
				a.configPath = args[0]
			}
			settings, err := a.loadConfig(command)
			if err != nil {
				return err
			}
			return use(settings)
		},
	}))
}

func (a *app) checkConfig(c *config.Config) error {
	if err := c.Edge.CheckFiles(); err != nil {
		return err
	}
	if c.Upstream.URL != nil {
		if _, err := edge.NewProxy(c.Upstream, slog.New(slog.DiscardHandler)); err != nil {
			return err
		}
	}
	result := struct {
		Valid    bool     `json:"valid"`
		File     string   `json:"file"`
		Warnings []string `json:"warnings"`
	}{true, c.Path, c.Warnings()}
	return a.show(result, func() {
		for _, warning := range result.Warnings {
			a.printLine("Warning: %s.", warning)
		}
		if c.Path == "" {
			a.printLine("There is no configuration file, so the defaults apply.")
		} else {
			a.printLine("%s is valid.", c.Path)
		}
	})
}
