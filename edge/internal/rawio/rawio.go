// Package rawio reads and writes a connected socket more cheaply than net.Conn does. The socket
// never blocks, so the calls need not tell Go's scheduler, which would hand our processor
// to another thread whenever a write wakes a server on the same core.
package rawio

import (
	"io"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Socket heeds its connection's deadlines, and ends with it. One read and one write can run at once.
type Socket struct {
	raw     syscall.RawConn
	in, out call
	tryOnce func(fd uintptr)
}

// call holds the arguments and results of try, so that no closure is made for each call.
type call struct {
	mu    sync.Mutex
	try   func(fd uintptr) (done bool)
	p     []byte
	n     int
	errno syscall.Errno
}

// New takes a connection from package net.
func New(conn syscall.Conn) *Socket {
	s := new(Socket)
	s.raw, _ = conn.SyscallConn() // It fails only on a nil connection.
	s.in.try, s.out.try = s.in.receive, s.out.send
	s.tryOnce = func(fd uintptr) { s.in.receive(fd) }
	return s
}

func (c *call) move(trap, fd, flags uintptr) {
	rest := c.p[c.n:]
	for c.errno = unix.EINTR; c.errno == unix.EINTR; {
		var n uintptr
		if n, _, c.errno = unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&rest[0])), uintptr(len(rest)), flags, 0, 0); c.errno == 0 {
			c.n += int(n)
		}
	}
}

func (c *call) receive(fd uintptr) bool {
	c.move(unix.SYS_RECVFROM, fd, unix.MSG_DONTWAIT)
	return c.errno != unix.EAGAIN
}

func (c *call) send(fd uintptr) bool {
	for c.errno = 0; c.errno == 0 && c.n < len(c.p); {
		c.move(unix.SYS_SENDTO, fd, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	}
	return c.errno != unix.EAGAIN
}

func (s *Socket) Read(p []byte) (int, error) { return s.read(p, false) }

// ReadNow returns os.ErrDeadlineExceeded if nothing has come, whatever the deadline.
func (s *Socket) ReadNow(p []byte) (int, error) { return s.read(p, true) }

func (s *Socket) read(p []byte, noWait bool) (_ int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	c := &s.in
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.p, c.n = p, 0; noWait {
		err = s.raw.Control(s.tryOnce)
	} else {
		err = s.raw.Read(c.try)
	}
	switch c.p = nil; {
	case err != nil:
		return 0, err
	case c.errno == unix.EAGAIN:
		return 0, os.ErrDeadlineExceeded
	case c.errno != 0:
		return 0, os.NewSyscallError("read", c.errno)
	case c.n == 0:
		return 0, io.EOF
	}
	return c.n, nil
}

func (s *Socket) Write(p []byte) (int, error) {
	c := &s.out
	c.mu.Lock()
	defer c.mu.Unlock()
	c.p, c.n = p, 0
	err := s.raw.Write(c.try)
	if c.p = nil; err == nil && c.errno != 0 {
		err = os.NewSyscallError("write", c.errno)
	}
	return c.n, err
}
