package edge

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/catalog"
	"github.com/hv-edge/hv-edge/edge/internal/listfile"
	"github.com/hv-edge/hv-edge/edge/internal/prefixset"
)

const defaultRefresh = 6 * time.Hour

// Lists are the address lists of a configuration.
type Lists struct {
	Allow, Block, TrustedProxies List
	// Refresh is how often the URLs are fetched. Zero means six hours.
	Refresh time.Duration
	// AllowEmpty lets a file or a URL go from some entries to none.
	AllowEmpty bool
}

// List is a set of prefixes: given directly, in a file that is followed as it changes, and at URLs.
type List struct {
	Prefixes []netip.Prefix
	File     string
	URLs     []string
}

// wanted gives each source a list of its own, named after its key.
func (l *Lists) wanted(now time.Time) (lists []*catalog.List) {
	refresh := l.Refresh
	if refresh == 0 {
		refresh = defaultRefresh
	}
	add := func(key string, kind catalog.Kind, from List) {
		spec := func(suffix string) catalog.Spec {
			return catalog.Spec{Name: "lists." + key + suffix, Kind: kind, Configured: true, AllowEmpty: l.AllowEmpty}
		}
		if len(from.Prefixes) > 0 {
			var inline prefixset.Builder
			for _, prefix := range from.Prefixes {
				inline.Add(address.Masked(prefix), time.Time{})
			}
			lists = append(lists, &catalog.List{Spec: spec(""), Format: "config", Updated: now, Set: inline.Set()})
		}
		if from.File != "" {
			followed := spec("_file")
			followed.File = from.File
			lists = append(lists, &catalog.List{Spec: followed})
		}
		for _, url := range slices.Compact(slices.Sorted(slices.Values(from.URLs))) {
			// Named by its hash, a URL keeps its stored copy when others come and go.
			hash := sha256.Sum256([]byte(url))
			fetched := spec(fmt.Sprintf("_urls.%x", hash[:4]))
			fetched.URL, fetched.Refresh = url, refresh
			lists = append(lists, &catalog.List{Spec: fetched})
		}
	}
	add("allow", catalog.Allow, l.Allow)
	add("block", catalog.Block, l.Block)
	add("trusted_proxies", catalog.Proxies, l.TrustedProxies)
	return lists
}

// readLists reads a configuration's files, and fetches nothing.
func readLists(config *Config) (apply func() error, err error) {
	now := time.Now()
	return catalog.New(catalog.Config{MostBlocked: bans.MaxListed, MostSpared: config.Host.ListEntries}).Prepare(now, config.Lists.wanted(now))
}

// CheckList reads an address list in any known format, and says what it would mean as a block list.
func CheckList(data []byte) (check control.ListCheck, err error) {
	now := time.Now()
	parsed, err := listfile.Parse(data, now, bans.MaxListed)
	if err != nil {
		return check, err
	}
	check = control.ListCheck{
		Format: parsed.Format, Entries: parsed.Set.Len(), Skipped: parsed.Skipped, Prefixes: []netip.Prefix{},
		Warnings: append(append([]string{}, parsed.Warnings...), listfile.Reserved(now, parsed.Set)...),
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
