// Package allow holds the addresses that are never banned.
package allow

import (
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gaissmai/bart"

	"github.com/hv-edge/hv-edge/edge/internal/address"
)

// Kind says why a prefix is spared.
type Kind uint8

// The kinds. Where several apply, the later one counts.
const (
	None Kind = iota
	// Host and Gateway may relay many clients, so they are limited like a Proxy.
	Host
	Gateway
	Proxy
	Loopback
	// Allowed wins over the block list too.
	Allowed
)

func (k Kind) String() string {
	return [...]string{"", "host", "gateway", "proxy", "loopback", "allowed"}[k]
}

// Phrase completes "the address is …".
func (k Kind) Phrase() string {
	return [...]string{"", "an address of this host", "a gateway of this host", "a trusted proxy", "loopback", "on the allow list"}[k]
}

// Entry spares one prefix.
type Entry struct {
	Prefix netip.Prefix
	Kind   Kind
	// From says where the entry was made: "manual", "config", a file or an interface.
	From string
	// Expires is zero for a permanent entry.
	Expires time.Time
}

// Manual returns an entry made by the operator's command.
func Manual(prefix netip.Prefix, expires time.Time) Entry {
	return Entry{Prefix: prefix, Kind: Allowed, From: "manual", Expires: expires}
}

// Running reports whether the entry is in force.
func (e *Entry) Running(now time.Time) bool { return e.Expires.IsZero() || now.Before(e.Expires) }

// List is safe for concurrent use, and readers never wait. The zero List spares no one.
type List struct {
	table atomic.Pointer[bart.Table[[]Entry]]
}

// Set replaces the entries atomically.
func (l *List) Set(entries []Entry) {
	table := new(bart.Table[[]Entry])
	for _, e := range entries {
		others, _ := table.Get(e.Prefix)
		table.Insert(e.Prefix, append(others, e))
	}
	l.table.Store(table)
}

// Match returns the strongest entry that covers the whole prefix, of a kind not
// ignored. Its Kind is None if there is none.
func (l *List) Match(now time.Time, prefix netip.Prefix, ignored ...Kind) (best Entry) {
	table := l.table.Load()
	if table == nil {
		return best
	}
	for entries := range address.Covering(table, prefix) {
		for _, e := range entries {
			if e.Kind > best.Kind && e.Running(now) && !slices.Contains(ignored, e.Kind) {
				best = e
			}
		}
	}
	return best
}

// Trusts reports whether addr is a trusted proxy, whatever else it is.
func (l *List) Trusts(now time.Time, addr netip.Addr) bool {
	return l.Match(now, address.Single(addr), Loopback, Allowed).Kind == Proxy
}

// Within returns the running entries that lie in prefix, in address order.
func (l *List) Within(now time.Time, prefix netip.Prefix) (found []Entry) {
	table := l.table.Load()
	if table == nil {
		return nil
	}
	for _, entries := range table.Subnets(prefix) {
		for _, e := range entries {
			if e.Running(now) {
				found = append(found, e)
			}
		}
	}
	return found
}

// All returns every running entry, in address order.
func (l *List) All(now time.Time) []Entry {
	return append(l.Within(now, netip.PrefixFrom(netip.IPv4Unspecified(), 0)), l.Within(now, netip.PrefixFrom(netip.IPv6Unspecified(), 0))...)
}
