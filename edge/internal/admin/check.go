package admin

import (
	"net/netip"
	"time"

	"go4.org/netipx"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/lists/parse"
)

// CheckList reads an address list in any known format, and says what it would mean as a block list.
func CheckList(data []byte) (check control.ListCheck, err error) {
	now := time.Now()
	parsed, err := parse.List(data, now, bans.MaxListed)
	if err != nil {
		return check, err
	}
	check = control.ListCheck{
		Format: parsed.Format, Entries: parsed.Set.Len(), Skipped: parsed.Skipped, Prefixes: []netip.Prefix{},
		Warnings: append(append([]string{}, parsed.Warnings...), parse.Reserved(now, parsed.Set)...),
	}
	var covered netipx.IPSetBuilder
	for prefix, expires := range parsed.Set.All() {
		if covered.AddPrefix(prefix); !expires.IsZero() {
			check.Timed++
		}
	}
	merged, err := covered.IPSet()
	if err != nil {
		return check, err
	}
	check.Prefixes = append(check.Prefixes, merged.Prefixes()...)
	for _, prefix := range check.Prefixes {
		if prefix.Addr().Is4() {
			check.IPv4Addresses += 1 << (32 - prefix.Bits())
		}
	}
	return check, nil
}
