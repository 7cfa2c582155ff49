package enforcer

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/kernel"
)

// Watch describes servers that own their ports, and are guarded from outside.
type Watch struct {
	Ports []uint16
	// Every is how often their sockets, and the followed ipset, are read.
	Every time.Duration
	// FollowIpset takes the entries of the set called Ipset as bans.
	FollowIpset bool
	Ipset       string
}

func (e *Enforcer) pollWatched(now time.Time) {
	if e.Watch.FollowIpset {
		e.Problems.Set("followed ipset", e.followIpset(now))
	}
	if len(e.Watch.Ports) > 0 {
		e.Problems.Set("watched ports", e.reviewSockets(now))
	}
}

func (e *Enforcer) reviewSockets(now time.Time) error {
	open, err := kernel.Sockets(e.Watch.Ports)
	if err != nil {
		return err
	}
	return e.Watcher.review(now, slices.DeleteFunc(open, e.accepted), kernel.DestroySockets)
}

// accepted reports whether the socket is one of our own listeners', and so holds a slot already.
func (e *Enforcer) accepted(s kernel.Socket) bool {
	return slices.ContainsFunc(e.Addrs, func(l netip.AddrPort) bool {
		wildcard := l.Addr().IsUnspecified() && (l.Addr().Is6() || s.Local.Addr().Is4())
		return l == s.Local || wildcard && l.Port() == s.Local.Port()
	})
}

// followIpset copies another program's set into the ban table. A set that does not exist is an empty one.
func (e *Enforcer) followIpset(now time.Time) error {
	name := e.Watch.Ipset
	entries, err := kernel.ReadIpset(name, e.Limits.Host().ListEntries)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; the entries last read stay in force", err)
	}
	followed, reason := make([]bans.Ban, len(entries)), bans.CleanReason("in the ipset "+name)
	for i, entry := range entries {
		followed[i] = bans.Ban{Prefix: cidr.Masked(entry.Prefix), Reason: reason, Since: now, Expires: entry.Expires}
	}
	e.Table.Replace(bans.Ipset, followed)
	return nil
}
