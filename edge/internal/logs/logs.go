// Package logs follows log files and the journal. It moves their lines, unread, to a parser that has no privilege.
package logs

import (
	"bytes"
	"context"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// ChunkBytes is the most that is delivered at once. A longer line is skipped.
const ChunkBytes = 256 << 10

// Position is how far a log has been read.
type Position struct {
	// Since is when following first began. What the log held before is never read.
	Since time.Time `json:"since"`
	Files []Mark    `json:"files"`
	// Cursor names the journal's last entry.
	Cursor string `json:"cursor,omitzero"`
}

// Reader takes what is found in a log.
type Reader interface {
	// Lines takes whole lines, or none, and the position behind them.
	// It returns that position with the journal's cursor, if they hold one.
	Lines(lines []byte, after Position) Position
	// Trouble is told why the log cannot be read, and nil once it can.
	Trouble(error)
}

// Privileged reports whether this process may read every log, whoever owns it.
func Privileged() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_DAC_READ_SEARCH) != 0
}

// wholeLines returns the complete lines in data, and how much of data is dealt with.
// skipping says that data begins, and then that it ends, within a line that is too long.
func wholeLines(data []byte, skipping *bool) (lines []byte, used int) {
	used = bytes.LastIndexByte(data, '\n') + 1
	if used == 0 && (*skipping || len(data) >= ChunkBytes) && len(data) > 0 {
		// A file that is emptied under its writer begins with a hole, which is no part of the first line.
		*skipping = data[len(data)-1] != 0
		return nil, len(data)
	}
	if lines = data[:used]; *skipping && used > 0 {
		_, lines, _ = bytes.Cut(lines, []byte("\n"))
		*skipping = false
	}
	return lines, used
}

// readLines delivers a stream until it ends, for whatever reason.
func readLines(from io.Reader, skipping bool, each func(lines []byte)) {
	buffer := make([]byte, ChunkBytes)
	for held := 0; ; {
		n, err := from.Read(buffer[held:])
		lines, used := wholeLines(buffer[:held+n], &skipping)
		if len(lines) > 0 {
			each(lines)
		}
		if held = copy(buffer, buffer[used:held+n]); err != nil {
			return
		}
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
