package daemon

import (
	"bytes"
	"os"
	"time"
	"unicode"

	"golang.org/x/sys/unix"
)

// workerLog is the workers' standard error. If they shared ours, one could cut it off, which
// would end this process, or empty its file, or read from and give commands to a terminal.
var workerLog logPipe

// logPipe copies a pipe to standard error, as plain text.
type logPipe struct {
	// ends are to read and to write.
	ends [2]int
	// in is nil until there is a pipe.
	in     *os.File
	copied chan struct{}
}

// open makes a pipe unless there is one, and returns the end for a worker.
func (p *logPipe) open() (int, error) {
	if p.in == nil {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return 0, os.NewSyscallError("pipe2", err)
		}
		p.resume(ends)
	}
	return p.ends[1], nil
}

// resume takes over a pipe.
func (p *logPipe) resume(ends [2]int) {
	_ = unix.SetNonblock(ends[0], true) // It fails only for a closed descriptor.
	p.ends, p.in, p.copied = ends, os.NewFile(uintptr(ends[0]), "the workers' log"), make(chan struct{})
	go func() {
		defer close(p.copied)
		// One read empties the pipe, and so ends with a whole line.
		text := make([]byte, 64<<10)
		n, err := p.in.Read(text)
		for ; err == nil; n, err = p.in.Read(text) {
			writePlainly(text[:n])
		}
		if n, err := unix.Read(ends[0], text); err == nil {
			writePlainly(text[:n])
		}
	}()
}

// stop copies what has been written so far. The pipe stays open, for the next program.
func (p *logPipe) stop() {
	if p.in != nil {
		_ = p.in.SetReadDeadline(time.Now()) // It fails only for a closed file.
		<-p.copied
	}
}

func writePlainly(text []byte) {
	_, _ = os.Stderr.Write(bytes.Map(func(r rune) rune { // There is nowhere to report a failing log.
		if r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			return unicode.ReplacementChar
		}
		return r
	}, text))
}
