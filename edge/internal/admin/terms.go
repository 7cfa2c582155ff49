package admin

import (
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

const longestDuration = 100 * 365 * 24 * time.Hour

// readTerms checks a request's prefixes and duration. It returns the prefixes
// masked, sorted and without repeats, and the expiry, which is zero for ever.
func readTerms(now time.Time, given []netip.Prefix, duration time.Duration) (prefixes []netip.Prefix, expires time.Time, err error) {
	if len(given) == 0 || slices.ContainsFunc(given, func(p netip.Prefix) bool { return !p.IsValid() }) {
		return nil, expires, refusef("name at least one prefix, and no empty one")
	}
	if expires, err = readExpiry(now, duration); err != nil {
		return nil, expires, err
	}
	for _, prefix := range given {
		prefixes = append(prefixes, cidr.Masked(prefix))
	}
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	return slices.Compact(prefixes), expires, nil
}

func readExpiry(now time.Time, duration time.Duration) (expires time.Time, err error) {
	if duration < 0 || duration > longestDuration {
		return expires, refusef("the duration must be between 0 and 100 years, not %v", duration)
	}
	if duration > 0 {
		expires = now.Add(duration)
	}
	return expires, nil
}
