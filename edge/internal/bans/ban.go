// Package bans is the ban table: the one record of who is banned and why, from
// which every kernel layer is derived.
package bans

import (
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
)

// Origin says who made a ban. Each origin has its own quota, and its own ban
// for a prefix, so that none can crowd out or shorten another's.
type Origin uint8

// The origins.
const (
	Auto Origin = iota
	Manual
	List
	// Ipset bans are read from another program's set.
	Ipset
	// Remote bans were made by another host.
	Remote
	originCount
)

var originNames = [originCount]string{"auto", "manual", "list", "ipset", "remote"}

func (o Origin) String() string { return originNames[o] }

// Own reports whether bans of this origin are ours to store and lift, as
// opposed to copied from a source that has the last word.
func (o Origin) Own() bool { return o == Auto || o == Manual }

// Liftable reports whether the operator can lift bans of this origin.
func (o Origin) Liftable() bool { return o.Own() || o == Remote }

// Origins lists every origin.
func Origins() []Origin { return []Origin{Auto, Manual, List, Ipset, Remote} }

// ParseOrigin is the inverse of String.
func ParseOrigin(name string) (Origin, bool) {
	for o := range originCount {
		if o.String() == name {
			return o, true
		}
	}
	return 0, false
}

// Ban is one reason to drop a prefix. An automatic ban stays in the table after
// it ends, for as long as its Count has not decayed.
type Ban struct {
	Prefix netip.Prefix
	Origin Origin
	// Host names who made a remote ban.
	Host   string
	Reason string
	Since  time.Time
	// Expires is zero for a permanent ban.
	Expires time.Time
	Soft    bool
	// Count is the ladder's rung as of LastOffence.
	Count       int
	LastOffence time.Time

	// By is the user who made a manual ban.
	By       string         `json:"-"`
	Evidence Packed         `json:"-"`
	Effect   control.Effect `json:"-"`
}

// Running reports whether the ban is in force. At its expiry it no longer is.
func (b *Ban) Running(now time.Time) bool { return b.Expires.IsZero() || now.Before(b.Expires) }

// Outlasts reports whether b ends later than other.
func (b *Ban) Outlasts(other *Ban) bool {
	return !other.Expires.IsZero() && b.Running(other.Expires)
}

func (b *Ban) countAt(now time.Time, decay time.Duration) int {
	if b.Count == 0 {
		return 0
	}
	return max(0, b.Count-int(max(0, now.Sub(b.LastOffence))/decay))
}

// Rebase returns t as an offset from now. Bans run on the monotonic clock: this
// gives a stored time a monotonic reading, and a running ban the wall-clock date
// that is right even after the clock was stepped. The zero time stays zero.
func Rebase(now, t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return now.Add(t.Sub(now))
}
