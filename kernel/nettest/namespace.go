package nettest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Namespace is an anonymous network namespace. It is safe for concurrent use.
type Namespace struct {
	handle netns.NsHandle
}

// New makes a namespace with only loopback, which is up.
func New() (*Namespace, error) {
	var ns *Namespace
	err := inNamespace(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		if err := loopbackUp(); err != nil {
			return err
		}
		ns, err = current()
		return err
	})
	return ns, err
}

// current returns the namespace of the caller: outside [Namespace.Do], the
// one that [Isolate] made, in which all of the process's goroutines run.
func current() (*Namespace, error) {
	if errNotIsolated != nil {
		return nil, errNotIsolated
	}
	handle, err := netns.GetFromPath("/proc/thread-self/ns/net")
	if err != nil {
		return nil, fmt.Errorf("open the network namespace: %w", err)
	}
	return &Namespace{handle}, nil
}

// Close lets the namespace go. The kernel removes it, and its links, once no
// socket or process is left in it.
func (ns *Namespace) Close() error {
	return ns.handle.Close()
}

// Do calls f inside the namespace, on the calling goroutine. Sockets that f
// opens stay in the namespace; goroutines that it starts are outside.
func (ns *Namespace) Do(f func() error) error {
	return inNamespace(func() error { return netns.Set(ns.handle) }, f)
}

func inNamespace(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := current()
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return fmt.Errorf("enter a network namespace: %w", err)
	}
	defer func() {
		if err := netns.Set(home.handle); err != nil {
			panic(fmt.Errorf("a thread is stuck in a network namespace: %w", err))
		}
	}()
	return f()
}

// Start starts a command inside the namespace.
func (ns *Namespace) Start(cmd *exec.Cmd) error {
	return ns.Do(cmd.Start)
}

// Output runs a program inside the namespace and returns all that it printed.
func (ns *Namespace) Output(program string, args ...string) (string, error) {
	var out []byte
	err := ns.Do(func() (err error) {
		out, err = exec.Command(program, args...).CombinedOutput()
		return err
	})
	if err != nil {
		return string(out), fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, out)
	}
	return string(out), nil
}

// Dialer returns a function, fit for http.Transport.DialContext, that connects
// from inside the namespace over TCP or UDP to a literal address and port.
// The zero source lets the kernel choose.
func (ns *Namespace) Dialer(source netip.Addr) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		// A name would be resolved, and perhaps dialled, by goroutines outside.
		if _, err := netip.ParseAddrPort(address); err != nil {
			return nil, fmt.Errorf("dial %q: %w", address, err)
		}
		var dialer net.Dialer
		switch local := netip.AddrPortFrom(source, 0); {
		case !source.IsValid():
		case strings.HasPrefix(network, "udp"):
			dialer.LocalAddr = net.UDPAddrFromAddrPort(local)
		default:
			dialer.LocalAddr, dialer.Control = net.TCPAddrFromAddrPort(local), portAtConnect
		}
		err = ns.Do(func() error {
			conn, err = dialer.DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
}

// portAtConnect has source ports chosen as an ordinary client's are: in rising order, for 10 s at a time. Otherwise bind picks
// one at random, and now and then the new connection is taken for a recent one that is still tracked.
func portAtConnect(_, _ string, socket syscall.RawConn) error {
	var err error
	failed := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) })
	return errors.Join(failed, err)
}

// Sysctl sets one of the namespace's own settings, named by its path under
// /proc/sys/net, such as "ipv4/ip_forward".
func (ns *Namespace) Sysctl(name, value string) error {
	return ns.Do(func() error { return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0) })
}
