package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/doctor"
)

func (a *app) doctorCommand() *cobra.Command {
	return a.withJSON(a.withConfig(&cobra.Command{
		Use:   "doctor",
		Short: "Check the host, and say how to fix what is wrong",
		Long: `Check the kernel, capabilities, the BPF file system, XDP on each interface, other
firewalls, SYN cookies, the limit on open files, the ports and the clock. Name the
other servers that could be guarded.

It changes nothing, and can check more as root. It exits 1 on a failure, but not on a warning.`,
		Example: "  sudo hv-edge doctor\n  sudo hv-edge doctor --listen :443 --json",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := capabilities.Raise(); err != nil {
				return err
			}
			findings, err := a.runChecks(command)
			if err != nil {
				return err
			}
			if err := a.show(findings, func() { a.printFindings(findings) }); err != nil {
				return err
			}
			if hasFailure(findings) {
				return errors.New("some checks failed")
			}
			return nil
		},
	}, "listen"))
}

// runChecks goes on with the defaults if the configuration has mistakes.
func (a *app) runChecks(command *cobra.Command) (findings []doctor.Finding, err error) {
	settings, err := a.loadConfig(command)
	if _, badFlag := errors.AsType[config.FlagError](err); badFlag {
		return nil, err
	}
	if err != nil {
		findings = append(findings, doctor.Finding{
			Check: "config", Level: doctor.Fail, Detail: strings.ReplaceAll(err.Error(), "\n", "; "), Remedy: `edit it until "hv-edge config check" passes`,
		})
		if settings, err = config.Load(""); err != nil {
			return nil, err
		}
	}
	var running *daemon.Status
	if status, err := daemon.GetStatus(command.Context(), a.stateDir); err == nil {
		running = &status
		// It may have been started with flags.
		if settings.Path == "" && !command.Flags().Changed("listen") {
			settings.Edge.Listen = status.Listen
		}
	}
	return append(findings, doctor.Gather(settings, running).Check()...), nil
}

func hasFailure(findings []doctor.Finding) bool {
	return slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Level == doctor.Fail })
}

func (a *app) printFindings(findings []doctor.Finding) {
	t := newTable("", "", "")
	for _, f := range findings {
		t.add(string(f.Level), f.Check, f.Detail)
		if f.Remedy != "" {
			t.add("", "", "Fix: "+f.Remedy)
		}
	}
	t.write(a.out)
}
