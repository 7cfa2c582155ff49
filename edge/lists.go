package edge

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/admin"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
)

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
func (l *Lists) wanted(now time.Time) (all []*lists.List) {
	refresh := cmp.Or(l.Refresh, lists.DefaultRefresh)
	add := func(key string, kind lists.Kind, from List) {
		spec := func(suffix string) lists.Spec {
			return lists.Spec{Name: "lists." + key + suffix, Kind: kind, Configured: true, AllowEmpty: l.AllowEmpty}
		}
		if len(from.Prefixes) > 0 {
			var inline cidr.SetBuilder
			for _, prefix := range from.Prefixes {
				inline.Add(cidr.Masked(prefix), time.Time{})
			}
			all = append(all, &lists.List{Spec: spec(""), Format: "config", Updated: now, Set: inline.Set()})
		}
		if from.File != "" {
			followed := spec("_file")
			followed.File = from.File
			all = append(all, &lists.List{Spec: followed})
		}
		for _, url := range slices.Compact(slices.Sorted(slices.Values(from.URLs))) {
			// Named by its hash, a URL keeps its stored copy when others come and go.
			hash := sha256.Sum256([]byte(url))
			fetched := spec(fmt.Sprintf("_urls.%x", hash[:4]))
			fetched.URL, fetched.Refresh = url, refresh
			all = append(all, &lists.List{Spec: fetched})
		}
	}
	add("allow", lists.Allow, l.Allow)
	add("block", lists.Block, l.Block)
	add("trusted_proxies", lists.Proxies, l.TrustedProxies)
	return all
}

// CheckList reads an address list in any known format, and says what it would mean as a block list.
func CheckList(data []byte) (check control.ListCheck, err error) { return admin.CheckList(data) }
