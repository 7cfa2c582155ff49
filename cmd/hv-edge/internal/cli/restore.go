package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/backup"
)

func (a *app) restoreCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "restore FILE",
		Short: "Unpack a backup into an empty state directory",
		Long: `Unpack a backup, or standard input if FILE is -, into a state directory that is
empty or missing. If the backup is not whole, nothing is changed.`,
		Example: `  hv-edge restore hv-edge.tar.gz --state-dir restored
  sudo cat hv-edge.tar.gz | sudo -u hv-edge hv-edge restore -`,
		Args: cobra.ExactArgs(1),
		RunE: showResult(a, func(s backup.Summary) {
			a.printLine("Restored %s to %s.", describeBackup(s), a.stateDir)
		}, func(_ context.Context, args []string) (summary backup.Summary, err error) {
			if err := a.checkStateOwner(); err != nil {
				return summary, err
			}
			source := os.Stdin
			if args[0] != "-" {
				if source, err = os.Open(args[0]); err != nil {
					return summary, err
				}
				defer source.Close()
			}
			if summary, err = backup.Restore(source, a.stateDir); err != nil {
				err = fmt.Errorf("nothing restored from %s: %w", args[0], err)
			}
			return summary, err
		}),
	})
}
