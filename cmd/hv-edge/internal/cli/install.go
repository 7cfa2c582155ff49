package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/doctor"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/host"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/install"
	"github.com/hv-edge/hv-edge/node"
)

// installation is one run of the install command.
type installation struct {
	*app
	targetFlags
	choices
	command *cobra.Command
}

func (a *app) installCommand() *cobra.Command {
	i := &installation{app: a}
	i.command = &cobra.Command{
		Use:   "install",
		Short: "Install or upgrade the systemd service",
		Long: `Check the host, copy this binary into place, write a configuration and a hardened
systemd unit, start the service, and wait until it is healthy. On failure, roll back.

It asks before joining the public network, agreeing to a certificate authority's
terms, and guarding the other servers that it finds. --dry-run and --root ask
nothing, and assume no unless a flag says yes.

Run a newer binary's install to upgrade. Your edits are kept, and the bans stay
in force throughout.`,
		Example: `  sudo hv-edge install
  sudo hv-edge install --services-only
  sudo hv-edge install --network main --accept-terms
  sudo hv-edge install --upstream http://127.0.0.1:8080 --domain example.org
  hv-edge install --root image --yes`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return i.run(command.Context()) },
	}
	i.targetFlags.addFlags(i.command)
	i.choices.addFlags(i.command)
	return i.command
}

func (i *installation) run(ctx context.Context) error {
	target, err := i.target(i.command)
	if err != nil {
		return err
	}
	live, kept := target.System != nil, target.Has(config.DefaultPath)
	if live && !target.Has("/run/systemd/system") {
		const problem = `systemd does not run here, so there can be no service: start "hv-edge run" some other way, or write the files with --root`
		if !i.dryRun {
			return errors.New(problem)
		}
		i.printLine("A real install would stop, as %s.", problem)
	}
	if kept {
		err = i.keepConfig(ctx, live)
	} else {
		err = i.newConfig(ctx, target)
	}
	if err != nil {
		return err
	}
	binary, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return fmt.Errorf("read this program: %w", err)
	}
	if !i.dryRun {
		if err := os.MkdirAll(target.Root, 0o755); err != nil {
			return err
		}
	}
	err = i.applyPlan(ctx, target, i.dryRun, func() (*install.Plan, error) {
		return target.Install(ctx, install.Release{Version: version(), Binary: binary, Config: i.TOML()})
	})
	if err != nil {
		return err
	}
	if !kept {
		i.explainChoices(target)
	}
	if live && !i.dryRun {
		return i.printNextSteps(ctx, !kept)
	}
	return nil
}

func (i *installation) keepConfig(ctx context.Context, live bool) error {
	if slices.ContainsFunc(choiceFlags, i.command.Flags().Changed) {
		i.printLine("Keeping %s. The flags only apply to a new one, so edit it instead.", config.DefaultPath)
	} else {
		i.printLine("Keeping %s.", config.DefaultPath)
	}
	if !live {
		return nil
	}
	settings, err := config.Load(config.DefaultPath)
	if err == nil && os.Geteuid() == 0 {
		err = settings.Edge.CheckFiles()
	}
	if err != nil {
		return fmt.Errorf("%w\nnothing was changed: fix that, and install again", err)
	}
	return i.checkHost(ctx, settings)
}

// newConfig finds bad flags and an unsuitable host before it asks anything.
func (i *installation) newConfig(ctx context.Context, target install.Target) error {
	var listening []host.Listener
	if target.System != nil {
		listening, _ = host.Listeners() // The host check reports a failure.
	} else {
		listening = host.ImageListeners(target.Root)
	}
	i.KeepOpen = host.SSHPorts(target.Root, listening)
	if err := i.findServices(target.Root, listening); err != nil {
		return err
	}
	draft := i.Settings
	draft.Network, draft.AgreeTerms = cmp.Or(i.Network, "dev"), i.AgreeTerms || i.command.Flags().Changed("domain")
	settings, err := draft.Load()
	if err != nil {
		return usageError{err}
	}
	if target.System != nil {
		if err := i.checkHost(ctx, settings); err != nil {
			return err
		}
	}
	if err := i.askQuestions(i.command, &i.choices, target.System != nil && !i.dryRun); err != nil {
		return err
	}
	if _, err := i.Load(); err != nil {
		return usageError{err}
	}
	return nil
}

func (i *installation) checkHost(ctx context.Context, settings *config.Config) error {
	var running *daemon.Status
	if status, err := daemon.GetStatus(ctx, install.StateDir); err == nil {
		running = &status
	}
	findings := slices.DeleteFunc(doctor.Gather(settings, running).BeforeInstall(), func(f doctor.Finding) bool { return f.Level == doctor.OK })
	if len(findings) > 0 {
		i.printFindings(findings)
		i.printLine("")
	}
	if hasFailure(findings) && !i.dryRun {
		return errors.New("this host is not ready, so nothing was changed")
	}
	return nil
}

func (i *installation) explainChoices(target install.Target) {
	path := target.Path(config.DefaultPath)
	if len(i.Services) > 0 {
		i.printLine("Guarding %s.", i.describeFound())
	} else if len(i.found) > 0 {
		i.printLine(`Not guarding %s. "hv-edge doctor" says what to add to %s.`, i.describeFound(), path)
	}
	if i.servicesOnly {
		return
	}
	if i.Network == "dev" && i.Upstream == "" {
		i.printLine(`The node stays off the public network. To join it, set network = "main" in %s.`, path)
	}
	if !i.AgreeTerms {
		i.printLine("The certificate is self-signed, which browsers and public peers refuse. See [tls] in %s.", path)
	}
}

func (i *installation) printNextSteps(ctx context.Context, first bool) error {
	status, err := daemon.GetStatus(ctx, install.StateDir)
	if err != nil {
		return err
	}
	i.printLine("")
	i.printSummary(status)
	if !first {
		return nil
	}
	i.printLine("")
	i.printLine("Next:")
	t := newTable("", "")
	t.add("  sudo hv-edge top", "watch it work")
	t.add("  sudo hv-edge allow add ADDRESS", "never ban your own address")
	t.add("  sudo usermod -aG "+install.Account+" USER", "read status and bans without sudo")
	t.add("  sudoedit "+config.DefaultPath, `then "sudo hv-edge reload"`)
	t.add("  journalctl -fu hv-edge", "follow the log")
	if status.Node != nil && status.Node.Network == node.Main {
		t.add("  sudo hv-edge identity export FILE", "back the identity up, once it is mined")
	}
	t.write(i.out)
	return nil
}
