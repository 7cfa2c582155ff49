package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/install"
)

// roff keeps text from being read as requests or escapes, and hyphens from becoming dashes.
func roff(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "\n", "\n"+`\&`).Replace(text)
}

func (a *app) manCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "man",
		Short:   "Print the manual page",
		Example: "  hv-edge man | man -l -",
		Hidden:  true,
		Args:    cobra.NoArgs,
		Run: func(command *cobra.Command, _ []string) {
			root := command.Root()
			fmt.Fprintf(a.out, ".TH HV-EDGE 1 \"\" %q\n.SH NAME\nhv\\-edge \\- %s\n", "hv-edge "+version(), roff(root.Short))
			fmt.Fprint(a.out, ".SH SYNOPSIS\n.B hv\\-edge\n.I command\n.RI [ flags ]\n.SH OPTIONS\n")
			a.manFlags(root.PersistentFlags())
			fmt.Fprint(a.out, ".SH COMMANDS\n")
			a.manCommands(root)
			fmt.Fprintf(a.out, ".SH FILES\n.TP\n%s\nThe configuration.\n.TP\n%s\nThe service's state directory.\n", roff(config.DefaultPath), roff(install.StateDir))
			fmt.Fprint(a.out, ".SH EXIT STATUS\n0 on success, 1 on failure, 2 on bad usage.\n")
		},
	}
}

func (a *app) manCommands(parent *cobra.Command) {
	for _, c := range parent.Commands() {
		switch {
		case !c.IsAvailableCommand():
		case c.Name() == "completion":
			fmt.Fprintf(a.out, ".SS %s\n%s.\n", roff("hv-edge completion bash|zsh|fish"), roff(c.Short))
		case c.HasSubCommands():
			a.manCommands(c)
		default:
			fmt.Fprintf(a.out, ".SS %s\n", roff(strings.TrimSuffix(c.UseLine(), " [flags]")))
			if c.Long == "" {
				fmt.Fprintf(a.out, "%s.\n", roff(c.Short))
			} else {
				fmt.Fprintf(a.out, ".nf\n%s\n.fi\n", roff(c.Long))
			}
			a.manFlags(c.LocalNonPersistentFlags())
			fmt.Fprintf(a.out, ".PP\n.EX\n%s\n.EE\n", roff(c.Example))
		}
	}
}

func (a *app) manFlags(flags *pflag.FlagSet) {
	flags.VisitAll(func(f *pflag.Flag) {
		if !f.Hidden {
			value, usage := pflag.UnquoteUsage(f)
			fmt.Fprintf(a.out, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff("--"+f.Name), roff(value), roff(usage))
		}
	})
}
