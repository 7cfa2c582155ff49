package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/backup"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

func (a *app) backupCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "backup FILE",
		Short: "Copy the whole state directory into a file, while the daemon runs or not",
		Long: `Copy the whole state directory into a file, or to standard output if FILE is -.
Each store is copied as it is at one moment. The file holds private keys, unencrypted.
It replaces an earlier backup only once it is whole, and never any other file.`,
		Example: "  sudo hv-edge backup /var/backups/hv-edge.tar.gz",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if args[0] == "-" && isTerminal(os.Stdout) {
				return usagef("a backup is binary and secret: name a file, or pipe it somewhere")
			}
			if args[0] != "-" {
				if err := checkReplaceable(args[0]); err != nil {
					return err
				}
			}
			source, err := a.openBackup(command.Context())
			if err != nil {
				return err
			}
			defer source.Close()
			if args[0] == "-" {
				_, err := backup.Check(io.TeeReader(source, a.out))
				return err
			}
			summary, err := saveBackup(source, args[0])
			if err != nil {
				return err
			}
			return a.show(summary, func() {
				a.printLine("Wrote %s to %s. It holds private keys, unencrypted.", describeBackup(summary), args[0])
			})
		},
	})
}

func describeBackup(s backup.Summary) string {
	return plural(s.Files, "file") + " of " + byteSize(s.Bytes)
}

// openBackup asks the daemon, and without one reads the directory itself.
func (a *app) openBackup(ctx context.Context) (io.ReadCloser, error) {
	if _, err := daemon.GetStatus(ctx, a.stateDir); err == nil {
		return socket.Download(ctx, a.stateDir, daemon.RouteBackup)
	}
	if entries, err := os.ReadDir(a.stateDir); len(entries) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%s is empty: there is nothing to back up", a.stateDir))
	}
	// The directory's owner could otherwise lead root to any file, by a symbolic link.
	if err := a.checkStateOwner(); err != nil {
		return nil, err
	}
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() { w.CloseWithError(backup.Write(w, a.stateDir, nil)) }()
	return r, nil
}

func saveBackup(source io.Reader, path string) (summary backup.Summary, err error) {
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".draft-*")
	if err != nil {
		return summary, err
	}
	defer os.Remove(draft.Name())
	summary, err = backup.Check(io.TeeReader(source, draft))
	if err := cmp.Or(err, draft.Sync(), draft.Close()); err != nil {
		return summary, err
	}
	return summary, cmp.Or(os.Rename(draft.Name(), path), diskfile.SyncDir(filepath.Dir(path)))
}

func checkReplaceable(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular() && info.Size() == 0 {
		return nil
	}
	if err != nil || !info.Mode().IsRegular() {
		return cmp.Or(err, fmt.Errorf("%s is not a plain file: name one, or - for standard output", path))
	}
	old, err := os.Open(path)
	if err != nil {
		return err
	}
	defer old.Close()
	if _, err := backup.Check(io.LimitReader(old, 64<<10)); errors.Is(err, backup.ErrForeign) {
		return fmt.Errorf("%s exists, and is %w", path, err)
	}
	return nil
}
