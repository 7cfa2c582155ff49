// Package cli is the hv-edge command line: one file for each command.
package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// app is what the commands share.
type app struct {
	// out is flushed when the command ends.
	out    *bufio.Writer
	errOut io.Writer

	stateDir, configPath string
	json                 bool
	// started is set once a command runs. Errors before that are cobra's, and all about usage.
	started bool
}

// Main runs one command line, and returns the exit status.
func Main(args []string, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)

	a := &app{out: bufio.NewWriter(stdout), errOut: stderr}
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(a.out)
	root.SetErr(stderr)
	addBuiltIns(root)
	printSwitchesPlainly(root)
	command, err := root.ExecuteContextC(ctx)
	if err = errors.Join(err, a.out.Flush()); err == nil {
		return 0
	}
	for line := range strings.Lines(strings.TrimSpace(err.Error())) {
		if line = strings.TrimSpace(line); line != "" {
			fmt.Fprintf(stderr, "hv-edge: %s\n", printable(line))
		}
	}
	_, misused := errors.AsType[usageError](err)
	_, badFlag := errors.AsType[config.FlagError](err)
	if misused || badFlag || !a.started {
		fmt.Fprintf(stderr, "See \"%s --help\".\n", command.CommandPath())
		return exitUsage
	}
	return exitFailure
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:              "hv-edge",
		Short:            "A firewall that drops abusive clients in the kernel, in front of a Hashiverse node or a website",
		Version:          version(),
		Example:          "  sudo hv-edge install\n  hv-edge status\n  hv-edge bans",
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(command *cobra.Command, _ []string) { a.started = true; a.findService(command) },
	}
	root.PersistentFlags().StringVar(&a.stateDir, "state-dir", defaultStateDir(), "`directory` of the stores and the control socket ($HV_EDGE_STATE_DIR)")
	root.SetFlagErrorFunc(shortenFlagError)
	addTask(root, "Set up and run", a.installCommand(), a.runCommand(), a.doctorCommand(), a.configCommand(), a.reloadCommand(), a.restartCommand(), a.backupCommand(), a.restoreCommand(), a.preloadCommand(), a.uninstallCommand(), a.cleanupCommand())
	addTask(root, "See what is happening", a.statusCommand(), a.topCommand(), a.whyCommand(), a.bansCommand(), a.connsCommand(), a.historyCommand(), a.reportCommand(), a.logsCommand())
	addTask(root, "Block or allow traffic", a.banCommand(), a.unbanCommand(), a.allowCommand(), a.listsCommand(), a.modeCommand())
	addTask(root, "Use Hashiverse", a.identityCommand(), a.peersCommand(), a.nodeCommand(), a.clientCommand())
	root.AddCommand(a.versionCommand(), a.manCommand(), a.workerCommand())
	return root
}

// group returns a command that only holds others.
func group(use, short string, members ...*cobra.Command) *cobra.Command {
	var names, examples []string
	command := &cobra.Command{Use: use, Short: short, RunE: func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return usagef("unknown command %q: %s takes %s", args[0], use, strings.Join(names, ", "))
		}
		return usagef("%s takes a command: %s", use, strings.Join(names, ", "))
	}}
	for _, member := range members {
		first, _, _ := strings.Cut(member.Example, "\n")
		names, examples = append(names, member.Name()), append(examples, first)
	}
	command.Example = strings.Join(examples, "\n")
	command.AddCommand(members...)
	return command
}
