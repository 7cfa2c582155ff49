package front

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Unsent data beyond this stays with the writer, which bounds the kernel memory
// that a client can tie up by not reading.
const unsentBytes = 128 << 10

// Listen binds every address, or none. [::] takes IPv4 too, unless an IPv4
// address is listed with the same port.
func Listen(addrs []netip.AddrPort) ([]*net.TCPListener, error) {
	// The watchdog finds dead peers, so keep-alive probes would only cost system calls.
	config := net.ListenConfig{KeepAlive: -1, Control: limitUnsent}
	// A multipath client could carry on from an address that was never admitted.
	config.SetMultipathTCP(false)
	var listeners []*net.TCPListener
	for _, addr := range addrs {
		network := "tcp"
		if addr.Addr().Is4() {
			network = "tcp4"
		} else if slices.ContainsFunc(addrs, func(a netip.AddrPort) bool { return a.Addr().Is4() && a.Port() == addr.Port() }) {
			network = "tcp6"
		}
		l, err := config.Listen(context.Background(), network, addr.String())
		if err != nil {
			for _, l := range listeners {
				l.Close()
			}
			if errors.Is(err, syscall.EACCES) {
				return nil, fmt.Errorf("%w: a port below 1024 needs CAP_NET_BIND_SERVICE", err)
			}
			return nil, err
		}
		listeners = append(listeners, l.(*net.TCPListener))
	}
	return listeners, nil
}

func limitUnsent(_, _ string, raw syscall.RawConn) error {
	var optionErr error
	err := raw.Control(func(fd uintptr) {
		optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
	})
	return errors.Join(err, optionErr)
}
