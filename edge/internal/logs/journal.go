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

// FollowJournal reads the entries that match, until ctx ends. at.Since must be set.
func FollowJournal(ctx context.Context, matches []string, at Position, r Reader) {
	for ; ctx.Err() == nil; pause(ctx, journalRetry) {
		start := "--since=" + journalTime(at.Since)
		if at.Cursor != "" {
			start = "--after-cursor=" + at.Cursor
		}
		// One that ends at once must not pass for healthy at each try.
		steady := time.AfterFunc(time.Second, func() { r.Trouble(nil) })
		complaint := readJournal(ctx, append([]string{"--follow", "--no-tail", start}, matches...), func(lines []byte) { at = r.Lines(lines, at) })
		if steady.Stop(); strings.Contains(complaint, "cursor") {
			at = Position{Since: time.Now()}
		}
		if ctx.Err() == nil {
			r.Trouble(fmt.Errorf("journalctl has ended: %s; without a journal, name a file as the service's log", complaint))
		}
	}
}

// EarlierInJournal delivers the latest entries that match, up to until.
func EarlierInJournal(ctx context.Context, matches []string, until time.Time, each func(lines []byte)) {
	// Following meets the same trouble, and reports it.
	readJournal(ctx, append([]string{"--lines=20000", "--until=" + journalTime(until)}, matches...), each)
}

func journalTime(t time.Time) string { return fmt.Sprintf("@%d.%06d", t.Unix(), t.Nanosecond()/1000) }

// readJournal runs journalctl, and says why it has ended.
func readJournal(ctx context.Context, args []string, each func(lines []byte)) (complaint string) {
	var said lastWords
	var command *exec.Cmd
	var out io.Reader
	var err error
	// Root, and a member of the journal's group, can do without the capability.
	for _, capabilities := range [][]uintptr{{unix.CAP_DAC_READ_SEARCH}, nil} {
		command = exec.CommandContext(ctx, "journalctl", append([]string{
			"--all", "--output=json", "--output-fields=MESSAGE,SYSLOG_IDENTIFIER,CONTAINER_NAME,_PID,_UID,_SYSTEMD_UNIT",
		}, args...)...)
		command.Stderr, command.SysProcAttr = &said, &syscall.SysProcAttr{AmbientCaps: capabilities}
		if out, err = command.StdoutPipe(); err == nil {
			err = command.Start()
		}
		if !errors.Is(err, syscall.EPERM) {
			break
		}
	}
	if err == nil {
		readLines(out, false, each)
		err = command.Wait()
	}
	return strings.Join(strings.Fields(errors.Join(err, errors.New(string(said))).Error()), " ")
}

// lastWords keeps the start of the last thing written.
type lastWords []byte

func (w *lastWords) Write(text []byte) (int, error) {
	*w = append((*w)[:0], text[:min(len(text), 200)]...)
	return len(text), nil
}
