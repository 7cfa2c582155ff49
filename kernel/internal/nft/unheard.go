package nft

import (
	"errors"
	"fmt"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

// calm is how long other programs must have left nftables alone before the watch
// looks away. Where they are busy, looking away would often cost a repair.
const calm = 10 * time.Minute

var errUnheard = errors.New("another program changed nftables during a long write")

// unheard runs one large transaction while the watch looks away, if that is safe.
// With any listener the kernel composes a report of each element, which takes
// longer than storing it. The ruleset's revision shows whether we missed a change.
func (w *watch) unheard(c *conn, transact func() error) error {
	before, err := c.revision()
	if err != nil {
		return err
	}
	w.listen()
	// Another program's transaction raises the revision first, and is reported afterwards.
	away := before == w.ownRevision && time.Since(w.lastHeard) > calm
	if away {
		if err := w.events.LeaveGroup(unix.NFNLGRP_NFTABLES); err != nil {
			return err
		}
		w.away = true
	}
	refusal := transact()
	deaf := w.comeBack()
	after, err := c.revision()
	switch err = errors.Join(refusal, deaf, err); {
	case err == nil && after == before+1:
		w.ownRevision = after
	case away && (after != before || deaf != nil):
		w.damage, w.lastHeard = errUnheard, time.Now()
	}
	return err
}

func (w *watch) comeBack() error {
	if !w.away {
		return nil
	}
	err := w.events.JoinGroup(unix.NFNLGRP_NFTABLES)
	w.away = err != nil
	return err
}

// revision counts the transactions of all programs in this namespace.
func (c *conn) revision() (uint32, error) {
	replies, err := nfnetlink.Request{
		Subsystem: unix.NFNL_SUBSYS_NFTABLES, Command: unix.NFT_MSG_GETGEN, Attributes: func(*netlink.AttributeEncoder) {},
	}.Do(c.socket)
	if err != nil {
		return 0, fmt.Errorf("read the ruleset's revision: %w", err)
	}
	for _, reply := range replies {
		attributes, err := nfnetlink.Attributes(reply)
		for err == nil && attributes.Next() {
			if attributes.Type() == unix.NFTA_GEN_ID {
				return attributes.Uint32(), nil
			}
		}
	}
	return 0, errors.New("the kernel gave no revision of the ruleset")
}
