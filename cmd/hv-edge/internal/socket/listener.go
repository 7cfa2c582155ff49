package socket

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/netutil"

	"golang.org/x/sys/unix"
)

const (
	// Further callers wait.
	maxCallers = 64
	// Further callers that may only read are refused, so that they cannot keep an owner waiting.
	maxReaders = 32

	spareDescriptors = 4
	acceptRetry      = 20 * time.Millisecond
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
	uid   uint32
	owner bool
}

type conn struct {
	net.Conn
	caller  caller
	onClose func()
}

func (c *conn) RemoteAddr() net.Addr { return c.caller }

func (c *conn) Close() error {
	defer c.onClose()
	return c.Conn.Close()
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		local, err := l.AcceptUnix()
		if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
			// The kernel says so even if no one is calling, and a spare closed early would be taken by a public connection.
			if !l.hasCaller() || !l.closeSpare() {
				time.Sleep(acceptRetry)
			}
			continue
		}
		if err != nil {
			return nil, err
		}
		peer, err := peerOf(local)
		if err != nil || mayBeWorker(int(peer.Pid)) {
			local.Close()
			continue
		}
		c := &conn{Conn: local, caller: caller{local.LocalAddr(), peer.Uid, peer.Uid == 0 || int(peer.Uid) == os.Geteuid()}}
		c.onClose = sync.OnceFunc(func() { l.count(c.caller, -1); l.openSpares() })
		if readers := l.count(c.caller, +1); c.caller.owner || readers <= maxReaders {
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

func (l *listener) closeSpare() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.spares) == 0 {
		return false
	}
	l.spares[0].Close()
	l.spares = l.spares[1:]
	return true
}

func (l *listener) openSpares() {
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

// Listen replaces any socket in dir with one that this user, its group and root
// can reach. The caller must hold the directory's lock.
func Listen(dir string) (*net.UnixListener, error) {
	path := filepath.Join(dir, name)
	if err := Remove(dir); err != nil {
		return nil, err
	}
	l, err := withShortPath(dir, func(short string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: short})
	})
	if err != nil {
		return nil, fmt.Errorf("control socket %s: %w", path, err)
	}
	l.SetUnlinkOnClose(false)
	if err := os.Chmod(path, 0o660); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Bound limits the callers of a socket from [Listen], and tells [Protect] who each one is.
func Bound(l *net.UnixListener) net.Listener {
	bounded := &listener{UnixListener: l}
	bounded.openSpares()
	return netutil.LimitListener(bounded, maxCallers)
}

// Remove deletes the socket in dir, if there is one.
func Remove(dir string) error {
	if err := os.Remove(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
