package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

// monitor receives the events of other programs' changes to the table. Reading the table back
// instead would take seconds when it is large.
type monitor struct {
	events *netlink.Conn
	// damage has been detected, and not yet reported.
	damage error
	// lastEvent is when another program last changed any table.
	lastEvent time.Time
	// ownRevision is the one that our latest large transaction made.
	ownRevision uint32
	// unsubscribed means that events has left the kernel's multicast group.
	unsubscribed bool
}

// newMonitor ignores the changes made through the socket with this port ID.
func newMonitor(own uint32) (*monitor, error) {
	events, err := nfnetlink.Dial()
	if err != nil {
		return nil, err
	}
	const senderOffset = 12 // of nlmsghdr.nlmsg_pid
	filter, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: senderOffset, Size: 4},
		// The header is in host byte order, and the load is big-endian.
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, own)), SkipTrue: 1},
		bpf.RetConstant{Val: ^uint32(0)},
		bpf.RetConstant{Val: 0},
	})
	if err == nil {
		err = errors.Join(events.SetBPF(filter), events.SetReadBuffer(socketBuffer), events.JoinGroup(unix.NFNLGRP_NFTABLES))
	}
	if err != nil {
		events.Close()
		return nil, fmt.Errorf("watch the ruleset: %w", err)
	}
	return &monitor{events: events}, nil
}

// changes reports whether the table may have been changed since the last call.
func (mon *monitor) changes() error {
	mon.readEvents()
	damage := mon.damage
	mon.damage = nil
	return errors.Join(damage, mon.resubscribe())
}

func (mon *monitor) readEvents() {
	var touched bool
	err := nfnetlink.Drain(mon.events, func(m netlink.Message) { touched, mon.lastEvent = touched || namesOurTable(m), time.Now() })
	switch {
	case touched:
		mon.damage = fmt.Errorf("another program changed %s", description)
	case err != nil:
		mon.damage = fmt.Errorf("lost track of changes to the ruleset: %w", err)
	}
}

func namesOurTable(m netlink.Message) bool {
	attributes, err := nfnetlink.Attributes(m)
	if err != nil || m.Data[0] != byte(table.Family) {
		return false
	}
	for attributes.Next() {
		// Chains, rules, sets, elements and objects all name their table with this attribute.
		if attributes.Type() == unix.NFTA_TABLE_NAME {
			return attributes.String() == table.Name
		}
	}
	return false
}
