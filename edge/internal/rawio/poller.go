package rawio

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
)

// Poller lets a goroutine go behind the sockets that are ready. Go looks at sockets
// only when it has nothing else to run, so goroutines that keep waking each other starve them.
type Poller struct{ event *os.File }

// NewPoller takes a descriptor, until Close.
func NewPoller() (*Poller, error) {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	return &Poller{os.NewFile(uintptr(fd), "event")}, nil
}

// Await returns once Go has looked at the sockets, or at once after Close.
func (p *Poller) Await() {
	raw, _ := p.event.SyscallConn() // It fails only on a nil file.
	signalled := false
	// Each write is a new event, so the count is never read.
	_ = raw.Read(func(fd uintptr) (done bool) {
		if signalled {
			return true
		}
		_, err := unix.Write(int(fd), binary.NativeEndian.AppendUint64(nil, 1))
		signalled = true
		return err != nil
	})
}

// Close frees the descriptor.
func (p *Poller) Close() { p.event.Close() }
