// Package claim lets one process per network namespace own the kernel layers.
//
// The claim is a netfilter log group, to which nothing is ever logged. The
// kernel gives a group to one socket per namespace, only with CAP_NET_ADMIN,
// and takes it back when the socket closes.
package claim

import (
	"errors"
	"fmt"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

// Why a claim can fail.
var (
	ErrUnprivileged = errors.New("needs CAP_NET_ADMIN")
	ErrTaken        = errors.New("another hv-edge enforces in this network namespace")
)

const group = 'h'<<8 | 'v'

// From linux/netfilter/nfnetlink_log.h.
const (
	msgConfig   = 1
	attrCommand = 1
	cmdBind     = 1
	cmdUnbind   = 2
)

// Claim is held until Release, or until the process ends.
type Claim struct {
	conn *netlink.Conn
}

// Take claims the caller's network namespace.
func Take() (*Claim, error) {
	conn, err := nfnetlink.Dial()
	if err != nil {
		return nil, err
	}
	c := &Claim{conn}
	if err := c.bind(); err != nil {
		conn.Close()
		return nil, err
	}
	return c, nil
}

func (c *Claim) bind() error {
	// A taken group and a missing capability both give EPERM. An empty message
	// can fail only for the latter.
	_, err := c.conn.Execute(netlink.Message{Header: netlink.Header{Type: netlink.Noop, Flags: netlink.Request | netlink.Acknowledge}})
	if errors.Is(err, unix.EPERM) {
		return ErrUnprivileged
	}
	switch err := c.configure(cmdBind); {
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EBUSY):
		return ErrTaken
	case err != nil:
		return fmt.Errorf("claim the network namespace (this needs the nfnetlink_log module): %w", err)
	}
	return nil
}

func (c *Claim) configure(command uint8) error {
	_, err := nfnetlink.Request{
		Subsystem: unix.NFNL_SUBSYS_ULOG, Command: msgConfig, Resource: group, Flags: netlink.Acknowledge,
		Attributes: func(e *netlink.AttributeEncoder) { e.Uint8(attrCommand, command) },
	}.Do(c.conn)
	return err
}

// Release gives the claim up.
func (c *Claim) Release() error {
	// Closing is not enough while a child, between fork and exec, shares the socket.
	return errors.Join(c.configure(cmdUnbind), c.conn.Close())
}
