package rawio

import (
	"encoding/binary"
	"os"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"
)

// Poller lets a goroutine go behind the sockets that are ready. Go looks at sockets
// only when it has nothing else to run, so goroutines that keep waking each other starve them.
type Poller struct {
	event *os.File
	looks singleflight.Group
}

// NewPoller takes a descriptor, until Close.
func NewPoller() (*Poller, error) {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	return &Poller{event: os.NewFile(uintptr(fd), "event")}, nil
}

// Await returns once Go has looked at the sockets, or at once after Close. Callers who overlap share a look.
func (p *Poller) Await() {
	_, _, _ = p.looks.Do("", func() (any, error) { return nil, p.look() })
}

func (p *Poller) look() error {
	raw, _ := p.event.SyscallConn() // It fails only on a nil file.
	signalled := false
	// Each write is a new event, so the count is never read.
	return raw.Read(func(fd uintptr) (done bool) {
		if signalled {
			return true
		}
		_, err := unix.Write(int(fd), binary.NativeEndian.AppendUint64(nil, 1))
		signalled = true
		return err != nil
	})
}

// Close frees the descriptor.
func (p *Poller) Close() {
	if p != nil {
		p.event.Close()
	}
}
