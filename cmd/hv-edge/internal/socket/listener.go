package socket

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Further callers wait their turn.
	mostCallers = 64
	// Further callers that may only read are turned away, so that they cannot keep an owner waiting.
	mostReaders = 32

	spareDescriptors = 4
	starvedRetry     = 20 * time.Millisecond
)

// listener bounds its readers, and accepts even when the process has run out of descriptors.
type listener struct {
	*net.UnixListener

	mu      sync.Mutex
	readers int
	// spares hold descriptors for that case.
	spares []*os.File
	closed bool
}

// caller is a connection's remote address. Unlike a method, that shows through whatever wraps the connection.
type caller struct {
	net.Addr
	owner bool
}

type conn struct {
	net.Conn
	caller caller
	left   func()
}

func (c *conn) RemoteAddr() net.Addr { return c.caller }

func (c *conn) Close() error {
	defer c.left()
	return c.Conn.Close()
}

func newListener(socket *net.UnixListener) *listener {
	l := &listener{UnixListener: socket}
	l.restock()
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		local, err := l.AcceptUnix()
		if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
			// The kernel says so even if no one is calling, and a spare given up early goes to the flood.
			if !l.hasCaller() || !l.spendSpare() {
				time.Sleep(starvedRetry)
			}
			continue
		}
		if err != nil {
			return nil, err
		}
		c := &conn{Conn: local, caller: caller{local.LocalAddr(), isOwner(local)}}
		c.left = sync.OnceFunc(func() { l.count(c.caller, -1); l.restock() })
		if readers := l.count(c.caller, +1); c.caller.owner || readers <= mostReaders {
			return c, nil
		}
		c.Close()
	}
}

func (l *listener) count(c caller, change int) (readers int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !c.owner {
		l.readers += change
	}
	return l.readers
}

func (l *listener) hasCaller() (waiting bool) {
	raw, err := l.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0) // A failure is tried again.
		waiting = ready > 0
	}) == nil && waiting
}

func (l *listener) spendSpare() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.spares) == 0 {
		return false
	}
	l.spares[0].Close()
	l.spares = l.spares[1:]
	return true
}

func (l *listener) restock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed && len(l.spares) < spareDescriptors {
		spare, err := os.Open(os.DevNull)
		if err != nil {
			return // The next caller to leave tries again.
		}
		l.spares = append(l.spares, spare)
	}
}

func (l *listener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, spare := range l.spares {
		spare.Close()
	}
	l.spares, l.closed = nil, true
	return l.UnixListener.Close()
}
