// Package host reads what else is on this machine: the programs that listen, and how SSH reaches it.
package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/prometheus/procfs"
)

// Listener is a socket that awaits TCP connections or UDP datagrams.
type Listener struct {
	Addr netip.AddrPort
	// Protocol is TCP or UDP.
	Protocol string
	// PID and Program are empty for another user's process, unless root asks.
	PID     int
	Program string
}

// The kernel's states for a listening TCP socket and an unconnected UDP one.
const (
	stateListen = 10
	stateClose  = 7
)

// Listeners lists the listeners of this network namespace.
func Listeners() ([]Listener, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	tcp4, err1 := proc.NetTCP()  //nolint:staticcheck // Deprecated as slow, but it is read once, and needs no sock_diag module.
	tcp6, err2 := proc.NetTCP6() //nolint:staticcheck // Deprecated as slow, but it is read once, and needs no sock_diag module.
	udp4, err3 := proc.NetUDP()
	udp6, err4 := proc.NetUDP6()
	processes, err5 := proc.AllProcs()
	for _, err := range []error{err1, err2, err3, err4, err5} {
		// A host without IPv6 lacks its tables.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("list sockets: %w", err)
		}
	}
	byLink := map[string]*Listener{}
	collect := func(protocol string, state uint64, sockets procfs.NetTCP) {
		for _, s := range sockets {
			if addr, ok := netip.AddrFromSlice(s.LocalAddr); ok && s.St == state {
				byLink[fmt.Sprintf("socket:[%d]", s.Inode)] = &Listener{Addr: netip.AddrPortFrom(addr.Unmap(), uint16(s.LocalPort)), Protocol: protocol}
			}
		}
	}
	collect("TCP", stateListen, append(tcp4, tcp6...))
	collect("UDP", stateClose, procfs.NetTCP(append(udp4, udp6...)))
	for _, process := range processes {
		links, _ := process.FileDescriptorTargets() // It may be another user's, or gone.
		for _, link := range links {
			if l := byLink[link]; l != nil && l.PID == 0 {
				l.PID = process.PID
				l.Program, _ = process.Comm()
			}
		}
	}
	all := make([]Listener, 0, len(byLink))
	for _, l := range byLink {
		all = append(all, *l)
	}
	slices.SortFunc(all, func(a, b Listener) int { return cmp.Or(a.Addr.Compare(b.Addr), cmp.Compare(a.Protocol, b.Protocol)) })
	return all, nil
}
