package enforcer

import (
	"net/netip"
)

// Drops returns what XDP has dropped from each address since the last call.
func (e *Enforcer) Drops() (map[netip.Addr]uint64, error) { return e.mirror.firewall.Drops() }

// SaveSoon has the bans on these prefixes stored again, with the next batch.
func (e *Enforcer) SaveSoon(prefixes []netip.Prefix) { e.saver.feed.Add(prefixes...) }

// CompactStore leaves no trace in the store's file of what has been removed from it.
func (e *Enforcer) CompactStore() error { return e.store.Compact() }

// Save returns nil once the whole table is on disk.
func (e *Enforcer) Save() error { return e.saver.save() }
