package enforcer

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/services"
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

// GuardedPorts returns those of all other servers.
func (c *Config) GuardedPorts() []uint16 {
	ports := append([]uint16{}, c.Watch.Ports...)
	for _, s := range c.Services {
		ports = append(ports, s.Ports...)
	}
	return ports
}

func (e *Enforcer) newWatcher(now time.Time) *services.Watcher {
	return services.NewWatcher(now, services.Config{
		Services: e.Services, Watched: e.Watch.Ports, Every: e.Watch.Every, Addrs: e.Addrs, StateDir: e.StateDir, LogParser: e.LogParser,
		Limits: e.Limits, Journal: e.Journal, Problems: e.Problems, Logger: e.Logger, Guard: e.Guard, Table: e.Table, Allowed: e.Allowed,
		SyncBans: func() error { return e.syncBans() },
		OnKnown:  e.AddKnown,
		OnLogin:  func(addr netip.Addr) { e.Workers.LoggedIn(addr) },
		OnRemoteLifted: func(now time.Time, prefix netip.Prefix) {
			if e.sharing != nil {
				// The ban then waits for the shield's end. The replica takes the watcher's lock under its own, so the watcher cannot wait for it.
				go e.sharing.replica.Review(now, prefix)
			}
		},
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
