package kernel

import (
	"errors"
	"fmt"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

// SKNLGRP_INET_TCP_DESTROY and SKNLGRP_INET6_TCP_DESTROY, from linux/sock_diag.h.
var closedGroups = []uint32{1, 3}

// Closings queues a report of each TCP socket in this network namespace as it goes, however briefly it lived.
type Closings struct{ conn *netlink.Conn }

// ListenForClosings needs no privilege.
func ListenForClosings() (*Closings, error) {
	conn, err := dialDiag()
	if err != nil {
		return nil, err
	}
	c := &Closings{conn}
	if err := errors.Join(conn.SetReadBuffer(4<<20), c.Pause(false)); err != nil {
		return nil, errors.Join(fmt.Errorf("follow closing sockets: %w", err), conn.Close())
	}
	return c, nil
}

// Pause spares the kernel the work of reporting, or resumes it.
func (c *Closings) Pause(pause bool) (err error) {
	change := c.conn.JoinGroup
	if pause {
		change = c.conn.LeaveGroup
	}
	for _, group := range closedGroups {
		err = errors.Join(err, change(group))
	}
	return err
}

// Drain calls each for the connections that have closed since the last call. Beyond a few thousand, they are lost.
func (c *Closings) Drain(each func(Socket)) error {
	err := nfnetlink.Drain(c.conn, func(m netlink.Message) {
		// A listener has no peer.
		if s, err := decodeSocket(m.Data); err == nil && s.Remote.Port() != 0 {
			each(s)
		}
	})
	if errors.Is(err, unix.ENOBUFS) {
		return nil
	}
	return err
}

// Close releases the socket.
func (c *Closings) Close() error { return c.conn.Close() }
