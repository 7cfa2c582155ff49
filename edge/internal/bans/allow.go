package bans

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gaissmai/bart"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

// AllowKind says why a prefix is never banned.
type AllowKind uint8

// The kinds. Where several apply, the later one counts.
const (
	NotAllowed AllowKind = iota
	// AllowHost and AllowGateway may relay many clients, so they are limited like a proxy.
	AllowHost
	AllowGateway
	AllowProxy
	AllowLoopback
	// AllowListed wins over the block list too.
	AllowListed
)

func (k AllowKind) String() string {
	return [...]string{"", "host", "gateway", "proxy", "loopback", "allowed"}[k]
}

// Phrase completes "the address is …".
func (k AllowKind) Phrase() string {
	return [...]string{"", "an address of this host", "a gateway of this host", "a trusted proxy", "loopback", "on the allow list"}[k]
}

// AllowEntry allows one prefix.
type AllowEntry struct {
	Prefix netip.Prefix
	Kind   AllowKind
	// From says where the entry was made: "manual", "config", a file or an interface.
	From string
	// Expires is zero for a permanent entry.
	Expires time.Time
}

// AllowByHand returns an entry made by the operator's command.
func AllowByHand(prefix netip.Prefix, expires time.Time) AllowEntry {
	return AllowEntry{Prefix: prefix, Kind: AllowListed, From: "manual", Expires: expires}
}

// Running reports whether the entry is in force.
func (e *AllowEntry) Running(now time.Time) bool { return e.Expires.IsZero() || now.Before(e.Expires) }

// AllowList holds the addresses that are never banned. It is safe for concurrent
// use, and readers never wait. The zero AllowList allows no one.
type AllowList struct {
	table   atomic.Pointer[bart.Table[[]AllowEntry]]
	vast    atomic.Pointer[[]AllowEntry]
	version atomic.Uint64
}

// Set replaces the entries atomically.
func (l *AllowList) Set(entries []AllowEntry) {
	table := new(bart.Table[[]AllowEntry])
	var vast []AllowEntry
	for _, e := range entries {
		if cidr.Vast(e.Prefix) {
			vast = append(vast, e)
		}
		others, _ := table.Get(e.Prefix)
		table.Insert(e.Prefix, append(others, e))
	}
	l.table.Store(table)
	l.vast.Store(&vast)
	l.version.Add(1)
}

// Version changes with each Set.
func (l *AllowList) Version() uint64 { return l.version.Load() }

// Vast returns the running entries that cover much of the internet.
func (l *AllowList) Vast(now time.Time) []AllowEntry {
	vast := cmp.Or(l.vast.Load(), new([]AllowEntry))
	return slices.DeleteFunc(slices.Clone(*vast), func(e AllowEntry) bool { return !e.Running(now) })
}

// Match returns the strongest entry that covers the whole prefix, of a kind not
// ignored. Its Kind is NotAllowed if there is none.
func (l *AllowList) Match(now time.Time, prefix netip.Prefix, ignored ...AllowKind) (best AllowEntry) {
	table := l.table.Load()
	if table == nil {
		return best
	}
	for entries := range cidr.Covering(table, prefix) {
		for _, e := range entries {
			if e.Kind > best.Kind && e.Running(now) && !slices.Contains(ignored, e.Kind) {
				best = e
			}
		}
	}
	return best
}

// Trusts reports whether addr is a trusted proxy, whatever else it is.
func (l *AllowList) Trusts(now time.Time, addr netip.Addr) bool {
	return l.Match(now, cidr.Single(addr), AllowLoopback, AllowListed).Kind == AllowProxy
}

// Within returns the running entries that lie in prefix, in address order.
func (l *AllowList) Within(now time.Time, prefix netip.Prefix) (found []AllowEntry) {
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
func (l *AllowList) All(now time.Time) []AllowEntry {
	return append(l.Within(now, netip.PrefixFrom(netip.IPv4Unspecified(), 0)), l.Within(now, netip.PrefixFrom(netip.IPv6Unspecified(), 0))...)
}

// Describe says what the entry is and where it comes from.
func (e AllowEntry) Describe() string {
	return fmt.Sprintf("%s (%s, from %s)", e.Kind.Phrase(), cidr.Text(e.Prefix), e.From)
}
