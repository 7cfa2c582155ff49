// Package accesslog writes a line for each request, and never makes one wait.
package accesslog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/periodic"
)

const (
	// Lines beyond this are lost while the disk is busy.
	mostWaitingBytes = 8 << 20
	writeEvery       = 250 * time.Millisecond
	// The file is opened anew this often, which follows its rotation.
	reopenEvery = time.Second
	// A pipe that takes nothing for this long has failed.
	writeTimeout = 5 * time.Second
	// A loss is reported for this long.
	lossMemory = time.Minute
)

// Config is off if Path is empty.
type Config struct {
	Path string
	JSON bool
}

// Log is safe for concurrent use. The zero Log is off.
type Log struct {
	config atomic.Pointer[Config]

	mu      sync.Mutex
	waiting []byte
	lines   int
	lost    int
	lostAt  time.Time
	failure error

	// These belong to Run.
	file     io.WriteCloser
	openedAt time.Time
	// torn means that the last write ended within a line.
	torn bool
}

// Set applies new settings.
func (l *Log) Set(c Config) { l.config.Store(&c) }

// On reports whether Add has anything to do.
func (l *Log) On() bool { c := l.config.Load(); return c != nil && c.Path != "" }

// Add queues a line.
func (l *Log) Add(e *Entry) {
	line := make([]byte, 0, 512)
	if l.config.Load().JSON {
		line = e.appendJSON(line)
	} else {
		line = e.appendCombined(line)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting)+len(line) > mostWaitingBytes {
		l.lost, l.lostAt, l.failure = l.lost+1, time.Now(), errors.New("it is written too slowly")
		return
	}
	l.waiting, l.lines = append(l.waiting, line...), l.lines+1
}

// Problem says why lines are missing, or is nil.
func (l *Log) Problem(now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.On() || l.failure == nil || now.Sub(l.lostAt) > lossMemory {
		return nil
	}
	return fmt.Errorf("access log: %w; lines lost since the start: %d", l.failure, l.lost)
}

// Run writes to what open returns, until ctx ends.
func (l *Log) Run(ctx context.Context, open func() (io.WriteCloser, error)) {
	periodic.Run(ctx, writeEvery, func(now time.Time) { l.write(now, open) })
	if l.write(l.openedAt, open); l.file != nil {
		l.file.Close()
	}
}

func (l *Log) write(now time.Time, open func() (io.WriteCloser, error)) {
	l.mu.Lock()
	text, lines := l.waiting, l.lines
	l.waiting, l.lines = nil, 0
	l.mu.Unlock()
	if lines == 0 {
		if l.file != nil && !l.On() {
			l.file.Close()
			l.file = nil
		}
		return
	}
	var err error
	if l.file == nil || now.Sub(l.openedAt) >= reopenEvery {
		// The old one is closed last, so that the reader of a pipe sees no end.
		if l.file != nil {
			defer l.file.Close()
		}
		l.file, err = open()
		l.openedAt = now
	}
	if err == nil {
		err = l.append(text)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.lost, l.lostAt, l.failure = l.lost+lines, time.Now(), err
	}
}

func (l *Log) append(text []byte) error {
	if pipe, ok := l.file.(*os.File); ok {
		_ = pipe.SetWriteDeadline(time.Now().Add(writeTimeout)) // An ordinary file takes none.
	}
	if l.torn {
		text = append([]byte("\n"), text...)
	}
	n, err := l.file.Write(text)
	if n > 0 {
		l.torn = text[n-1] != '\n'
	}
	return err
}
