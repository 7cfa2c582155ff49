package cli

import (
	"compress/gzip"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge"
)

func (a *app) logsCommand() *cobra.Command {
	command := group("logs", "Try a detector on a log", a.logsTestCommand())
	command.AddCommand(&cobra.Command{
		Use: "parse", Short: "Read lines for the daemon, which starts it", Example: "  hv-edge logs parse", Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_ = time.Local.String() // The zone's file cannot be read later.
			// The worker, which is confined in the same way, reports what this kernel lacks.
			if _, err := capabilities.Confine(capabilities.Sandbox{}); err != nil {
				return err
			}
			debug.SetGCPercent(400) // It keeps almost nothing, so it would collect after every few chunks.
			return edge.ParseLogs(0)
		},
	})
	return command
}

func (a *app) logsTestCommand() *cobra.Command {
	var service edge.Service
	command := a.withJSON(a.withConfig(&cobra.Command{
		Use:   "test FILE",
		Short: "Show the failures, logins and bans that a log would cause",
		Long: `Show the failures, logins and bans that a log would cause. A FILE of - is standard input.
An access log is also taken through the configuration's rules.

It needs no daemon, and changes nothing. The daemon would also ignore each address
that is on the allow list, or that the kernel never saw connect.`,
		Example: `  sudo hv-edge logs test /var/log/auth.log --detector sshd
  journalctl -u ssh | hv-edge logs test - --detector sshd
  hv-edge logs test app.log --pattern 'bad login from (?P<address>\S+)$'`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			if err := service.Check(); err != nil {
				return usageError{err}
			}
			if !service.ReadsLog() || service.Limit < 1 {
				return usagef("give --detector or --pattern, and a --limit of at least 1")
			}
			log := command.InOrStdin()
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return err
				}
				defer file.Close()
				log = file
			}
			if strings.HasSuffix(args[0], ".gz") {
				if log, err = gzip.NewReader(log); err != nil {
					return fmt.Errorf("%s: %w", args[0], err)
				}
			}
			if service.Limits, _, err = edge.Profile("web"); err != nil {
				return err
			}
			// Only an access log meets the rules, so no other needs the file to be readable.
			settings, err := config.Load("")
			if service.Detector == "access-log" {
				settings, err = a.loadConfig(command)
			}
			if err != nil {
				return err
			}
			trial, err := settings.Edge.TryLog(service, log)
			if err != nil {
				return err
			}
			return a.show(trial.Findings, func() { a.printTrial(trial) })
		},
	}))
	flags := command.Flags()
	flags.StringVar(&service.Detector, "detector", "", "`name` of a detector: sshd, postfix, dovecot or access-log")
	flags.StringArrayVar(&service.Patterns, "pattern", nil, "regular `expression` for a failure, with a group named address; repeatable")
	flags.IntVar(&service.Limit, "limit", config.FailureLimit, "`number` of failures within the window that earn a ban")
	addFlag(command, &service.Window, "window", units.Exact(config.FailureWindow), "the window, as a `duration`", units.ParseDuration)
	return command
}

func (a *app) printTrial(trial edge.LogTrial) {
	t, counts := newTable(">LINE", "KIND", "ADDRESS", ""), map[string]int{}
	for _, f := range trial.Findings {
		outcome := ""
		if counts[f.Kind]++; f.Bans {
			outcome = "ban"
			counts[outcome]++
		}
		if f.Rule != "" {
			outcome += " by the rule " + f.Rule
		}
		t.add(strconv.Itoa(f.Line), f.Kind, f.Address.String(), outcome)
	}
	if len(trial.Findings) > 0 {
		t.write(a.out)
		a.printLine("")
	}
	a.printLine("Understood %s of %s: %s, %s and %s.", commas(trial.Understood), plural(trial.Lines, "line"),
		plural(counts["failure"], "failure"), plural(counts["success"], "login"), plural(counts["ban"], "ban"))
}
