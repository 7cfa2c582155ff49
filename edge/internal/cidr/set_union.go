package cidr

import (
	"iter"
	"net/netip"
	"time"
)

// Union reads several sets as one, without copying them.
type Union []*Set

// Expiry returns the latest expiry that any set gives exactly this prefix.
func (u Union) Expiry(p netip.Prefix) (latest time.Time, found bool) {
	for _, s := range u {
		switch expires, ok := s.Expiry(p); {
		case ok && expires.IsZero():
			return expires, true
		case ok && expires.After(latest):
			latest, found = expires, true
		}
	}
	return latest, found
}

// All yields each prefix once, with its latest expiry.
func (u Union) All() iter.Seq2[netip.Prefix, time.Time] {
	return func(yield func(netip.Prefix, time.Time) bool) {
		for i, s := range u {
			for p, expires := range s.All() {
				if _, yielded := u[:i].Expiry(p); yielded {
					continue
				}
				if !expires.IsZero() {
					expires, _ = u[i:].Expiry(p)
				}
				if !yield(p, expires) {
					return
				}
			}
		}
	}
}
