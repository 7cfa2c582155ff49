package control

import (
	"net/netip"
	"time"
)

// The routes of the address lists.
const (
	RouteLists = "GET /v1/lists" // []List
	// RouteListImport takes the list itself as the body, unless url is given.
	// With file, the daemon follows that path if it finds the same bytes there.
	RouteListImport = "POST /v1/lists/import" // ?name=N&kind=K&file=PATH&url=URL&refresh=6h&allow_empty=true; ListChange
	RouteListRemove = "POST /v1/lists/remove" // ListRemoveRequest; List
)

// MaxListBytes is the size of the largest list.
const MaxListBytes = 128 << 20

// List is one address list in force.
type List struct {
	Name string `json:"name"`
	// Kind is block, allow or proxies.
	Kind   string `json:"kind"`
	Format string `json:"format"`
	// Entries counts those that have not ended.
	Entries int `json:"entries"`
	// Source is the file or the URL that is followed, without its secrets. It is empty for a copy.
	Source string `json:"source"`
	// Refresh is how often a URL is fetched.
	Refresh time.Duration `json:"refresh_ns,omitzero"`
	// Configured lists are changed in the configuration file.
	Configured bool `json:"configured"`
	// Updated is when the copy in force was read. It is nil while there is none.
	Updated *time.Time `json:"updated"`
	// Problem says why the source as it stands was refused.
	Problem  string   `json:"problem,omitzero"`
	Warnings []string `json:"warnings"`
	// Effect counts from the start of the daemon.
	Effect
}

// ListChange says what an import did.
type ListChange struct {
	List
	Added   int `json:"added"`
	Removed int `json:"removed"`
	// SomeAdded and SomeRemoved are the first few of each.
	SomeAdded   []netip.Prefix `json:"some_added"`
	SomeRemoved []netip.Prefix `json:"some_removed"`
	// Skipped counts the entries that have ended, or never were bans.
	Skipped int `json:"skipped"`
}

// ListRemoveRequest names an imported list.
type ListRemoveRequest struct {
	Name string `json:"name"`
}

// ListCheck is what a list means, before any allow list is applied.
type ListCheck struct {
	Format  string `json:"format"`
	Entries int    `json:"entries"`
	// Timed counts the entries that end, and Skipped those that have ended or never were bans.
	Timed   int `json:"timed"`
	Skipped int `json:"skipped"`
	// Prefixes is the shortest list that covers the entries, in order.
	Prefixes      []netip.Prefix `json:"prefixes"`
	IPv4Addresses uint64         `json:"ipv4_addresses"`
	Warnings      []string       `json:"warnings"`
}
