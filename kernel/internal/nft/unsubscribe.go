package nft

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

// quietPeriod is how long other programs must have left nftables alone before we
// unsubscribe from its events. Where they are busy, a missed event would often cost a repair.
const quietPeriod = 10 * time.Minute

var errMissedChange = errors.New("another program changed nftables during a long write")

// withoutEvents runs one large transaction while unsubscribed from nftables events, if that
// is safe. With any subscriber the kernel composes an event for each element, which takes
// longer than storing it. The ruleset's revision shows whether we missed a change.
func (mon *monitor) withoutEvents(c *conn, transact func() error) error {
	before, err := c.revision()
	if err != nil {
		return err
	}
	mon.readEvents()
	// Another program's transaction raises the revision first, and is reported afterwards.
	unsubscribed := before == mon.ownRevision && time.Since(mon.lastEvent) > quietPeriod
	if unsubscribed {
		if err := mon.events.LeaveGroup(unix.NFNLGRP_NFTABLES); err != nil {
			return err
		}
		mon.unsubscribed = true
	}
	refusal := transact()
	errSubscribe := mon.resubscribe()
	after, err := c.revision()
	switch err = errors.Join(refusal, errSubscribe, err); {
	case err == nil && after == before+1:
		mon.ownRevision = after
	case unsubscribed && (after != before || errSubscribe != nil):
		mon.damage, mon.lastEvent = errMissedChange, time.Now()
	}
	return err
}

func (mon *monitor) resubscribe() error {
	if !mon.unsubscribed {
		return nil
	}
	err := mon.events.JoinGroup(unix.NFNLGRP_NFTABLES)
	mon.unsubscribed = err != nil
	return err
}

// revision counts the transactions of all programs in this namespace.
func (c *conn) revision() (uint32, error) {
	var revision []byte
	err := nfnetlink.Ask(c.socket, unix.NFNL_SUBSYS_NFTABLES, unix.NFT_MSG_GETGEN, func(m netlink.Message) {
		revision = bytes.Clone(nfnetlink.Find(nfnetlink.Body(m), unix.NFTA_GEN_ID))
	})
	if err != nil {
		return 0, fmt.Errorf("read the ruleset's revision: %w", err)
	}
	if len(revision) != 4 {
		return 0, errors.New("the kernel gave no revision of the ruleset")
	}
	return nfnetlink.Order.Uint32(revision), nil
}
