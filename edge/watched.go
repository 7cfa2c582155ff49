package edge

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/kernel"
)

func (e *Edge) pollWatched(now time.Time) {
	if e.config.Watch.FollowIpset {
		e.problems.set("followed ipset", e.followIpset(now))
	}
	if len(e.config.Watch.Ports) > 0 {
		e.problems.set("watched ports", e.reviewSockets(now))
	}
}

func (e *Edge) reviewSockets(now time.Time) error {
	open, err := kernel.Sockets(e.config.Watch.Ports)
	if err != nil {
		return err
	}
	return e.watcher.Review(now, slices.DeleteFunc(open, e.accepted), kernel.DestroySockets)
}

// accepted reports whether the socket is one of our own listeners', and so holds a slot already.
func (e *Edge) accepted(s kernel.Socket) bool {
	return slices.ContainsFunc(e.addrs, func(l netip.AddrPort) bool {
		wildcard := l.Addr().IsUnspecified() && (l.Addr().Is6() || s.Local.Addr().Is4())
		return l == s.Local || wildcard && l.Port() == s.Local.Port()
	})
}

// followIpset copies another program's set into the ban table. A set that does not exist is an empty one.
func (e *Edge) followIpset(now time.Time) error {
	name := e.config.Watch.Ipset
	entries, err := kernel.ReadIpset(name, e.config.Host.ListEntries)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; the entries last read stay in force", err)
	}
	followed, reason := make([]bans.Ban, len(entries)), bans.CleanReason("in the ipset "+name)
	for i, entry := range entries {
		followed[i] = bans.Ban{Prefix: address.Masked(entry.Prefix), Reason: reason, Since: now, Expires: entry.Expires}
	}
	e.table.Replace(bans.Ipset, followed)
	return nil
}
