package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const journalRetry = 5 * time.Second

// FollowJournal reads the entries that match, until ctx ends. from.Since must be set.
func FollowJournal(ctx context.Context, matches []string, from Position, r Reader) {
	for ; ctx.Err() == nil; pause(ctx, journalRetry) {
		if err := readJournal(ctx, matches, &from, r); ctx.Err() == nil {
			r.Trouble(fmt.Errorf("%w; without a journal, name a file as the service's log", err))
		}
	}
}

func readJournal(ctx context.Context, matches []string, at *Position, r Reader) error {
	start := fmt.Sprintf("--since=@%d.%06d", at.Since.Unix(), at.Since.Nanosecond()/1000)
	if at.Cursor != "" {
		start = "--after-cursor=" + at.Cursor
	}
	var complaint lastWords
	var command *exec.Cmd
	var out io.Reader
	var err error
	// Root, and a member of the journal's group, can do without the capability.
	for _, capabilities := range [][]uintptr{{unix.CAP_DAC_READ_SEARCH}, nil} {
		command = exec.CommandContext(ctx, "journalctl", append([]string{
			"--follow", "--no-tail", "--all", "--output=json", "--output-fields=MESSAGE,SYSLOG_IDENTIFIER,CONTAINER_NAME,_PID,_UID", start,
		}, matches...)...)
		command.Stderr, command.SysProcAttr = &complaint, &syscall.SysProcAttr{AmbientCaps: capabilities}
		if out, err = command.StdoutPipe(); err != nil {
			return err
		}
		if err = command.Start(); !errors.Is(err, syscall.EPERM) {
			break
		}
	}
	if err != nil {
		return err
	}
	r.Trouble(nil)
	buffer, held, skipping := make([]byte, ChunkBytes), 0, false
	for {
		n, err := out.Read(buffer[held:])
		if err != nil {
			break
		}
		lines, used := wholeLines(buffer[:held+n], &skipping)
		if len(lines) > 0 {
			*at = r.Lines(lines, *at)
		}
		held = copy(buffer, buffer[used:held+n])
	}
	err = errors.Join(command.Wait(), errors.New(strings.TrimSpace(string(complaint))))
	if strings.Contains(string(complaint), "cursor") {
		*at = Position{Since: time.Now()}
	}
	return fmt.Errorf("journalctl has ended: %s", strings.ReplaceAll(err.Error(), "\n", ": "))
}

// lastWords keeps the start of the last thing written.
type lastWords []byte

func (w *lastWords) Write(text []byte) (int, error) {
	*w = append((*w)[:0], text[:min(len(text), 200)]...)
	return len(text), nil
}
