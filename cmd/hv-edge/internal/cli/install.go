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
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/listeners"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/service"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/sshd"
	"github.com/hv-edge/hv-edge/node"
)

// installation is one run of the install command.
type installation struct {
	*app
	target
	choices
	command *cobra.Command
}

func (a *app) installCommand() *cobra.Command {
	i := &installation{app: a}
	i.command = &cobra.Command{
		Use:   "install",
		Short: "Install or upgrade the systemd service",
		Long: `Check the host, place this binary, write a configuration and a hardened systemd
unit, start the service, and wait until it is healthy. On failure, roll back.

It asks before joining the public network, and before agreeing to a certificate
authority's terms. --dry-run and --root ask nothing: there, only flags say yes.

Run a newer binary's install to upgrade. Your edits are kept, and the bans stay
in force throughout.`,
		Example: `  sudo hv-edge install
  sudo hv-edge install --network main --accept-terms
  sudo hv-edge install --upstream http://127.0.0.1:8080 --domain example.org
  hv-edge install --root image --yes`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return i.run(command.Context()) },
	}
	i.target.addFlags(i.command)
	i.choices.addFlags(i.command)
	return i.command
}

func (i *installation) run(ctx context.Context) error {
	host, err := i.host(i.command)
	if err != nil {
		return err
	}
	live, kept := host.System != nil, host.Has(config.DefaultPath)
	if live && !host.Has("/run/systemd/system") {
		const problem = `systemd does not run here, so there can be no service: start "hv-edge run" some other way, or write the files with --root`
		if !i.dryRun {
			return errors.New(problem)
		}
		i.say("A real install would stop, as %s.", problem)
	}
	if kept {
		err = i.keepConfig(ctx, live)
	} else {
		err = i.newConfig(ctx, host)
	}
	if err != nil {
		return err
	}
	binary, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return fmt.Errorf("read this program: %w", err)
	}
	if !i.dryRun {
		if err := os.MkdirAll(host.Root, 0o755); err != nil {
			return err
		}
	}
	unlock, err := i.lock(host)
	if err != nil {
		return err
	}
	defer unlock()
	plan, err := host.Install(ctx, service.Release{Version: version(), Binary: binary, Config: i.TOML()})
	if err != nil {
		return err
	}
	if err := i.carryOut(ctx, plan, i.dryRun); err != nil {
		return err
	}
	if !kept {
		i.explainChoices(host)
	}
	if live && !i.dryRun {
		return i.sayWhatNext(ctx, !kept)
	}
	return nil
}

func (i *installation) keepConfig(ctx context.Context, live bool) error {
	if choseAny(i.command) {
		i.say("Keeping %s. The flags only shape a new one, so edit it instead.", config.DefaultPath)
	} else {
		i.say("Keeping %s.", config.DefaultPath)
	}
	if !live {
		return nil
	}
	settings, err := config.Load(config.DefaultPath)
	if err == nil && os.Geteuid() == 0 {
		err = settings.Edge.CheckFiles()
	}
	if err != nil {
		return fmt.Errorf("%w\nnothing was changed: mend that, and install again", err)
	}
	return i.checkHost(ctx, settings)
}

// newConfig finds bad flags and an unfit host before it asks anything.
func (i *installation) newConfig(ctx context.Context, host service.Host) error {
	var listening []listeners.Listener
	if host.System != nil {
		listening, _ = listeners.All() // The host check reports a failure.
	}
	i.KeepOpen = sshd.Ports(host.Root, listening)
	draft := i.Settings
	draft.Network, draft.AgreeTerms = cmp.Or(i.Network, "dev"), i.AgreeTerms || i.command.Flags().Changed("domain")
	settings, err := draft.Load()
	if err != nil {
		return usageError{err}
	}
	if host.System != nil {
		if err := i.checkHost(ctx, settings); err != nil {
			return err
		}
	}
	if err := i.settle(i.command, &i.choices, host.System != nil && !i.dryRun); err != nil {
		return err
	}
	if _, err := i.Load(); err != nil {
		return usageError{err}
	}
	return nil
}

func (i *installation) checkHost(ctx context.Context, settings *config.Config) error {
	var running *daemon.Status
	if status, err := serviceStatus(ctx); err == nil {
		running = &status
	}
	findings := slices.DeleteFunc(doctor.Gather(settings, running).BeforeInstall(), func(f doctor.Finding) bool { return f.Level == doctor.OK })
	if len(findings) > 0 {
		i.printFindings(findings)
		i.say("")
	}
	if hasFailure(findings) && !i.dryRun {
		return errors.New("this host is not ready, so nothing was changed")
	}
	return nil
}

func (i *installation) explainChoices(host service.Host) {
	path := host.Path(config.DefaultPath)
	if i.Network == "dev" && i.Upstream == "" {
		i.say(`The node stays off the public network. To join it, set network = "main" in %s.`, path)
	}
	if !i.AgreeTerms {
		i.say("The certificate is self-signed, which browsers and public peers refuse. See [tls] in %s.", path)
	}
}

func (i *installation) sayWhatNext(ctx context.Context, first bool) error {
	status, err := serviceStatus(ctx)
	if err != nil {
		return err
	}
	i.say("")
	i.printSummary(status)
	if !first {
		return nil
	}
	i.say("")
	i.say("Next:")
	t := newTable("", "")
	t.add("  sudo hv-edge top", "watch it work")
	t.add("  sudo hv-edge allow add ADDRESS", "never ban your own address")
	t.add("  sudo usermod -aG "+service.Account+" USER", "read status and bans without sudo")
	t.add("  sudoedit "+config.DefaultPath, `then "sudo hv-edge reload"`)
	t.add("  journalctl -fu hv-edge", "follow the log")
	if status.Node != nil && status.Node.Network == node.Main {
		t.add("  sudo hv-edge identity export FILE", "back the identity up, once it is mined")
	}
	t.write(i.out)
	return nil
}
