// Package layer defines what XDP, nftables and ipset each implement to enforce the ban table.
package layer

import (
	"iter"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/bpf"
)

// ErrFull reports that a layer has no room for another entry.
var ErrFull = bpf.ErrFull

// Entry is a masked prefix with its expiry. The zero Expires means never.
type Entry struct {
	Prefix  netip.Prefix
	Expires time.Time
}

// IsPermanent4 reports one IPv4 address that never expires, which is what long lists are made of.
func (e Entry) IsPermanent4() bool {
	return e.Prefix.Bits() == 32 && e.Prefix.Addr().Is4() && e.Expires.IsZero()
}

// Entries returns prefixes as entries that never expire.
func Entries(prefixes []netip.Prefix) []Entry {
	entries := make([]Entry, len(prefixes))
	for i, prefix := range prefixes {
		entries[i].Prefix = prefix
	}
	return entries
}

// Scope says which packets of a banned source are dropped.
type Scope struct {
	// WholeHost drops everything but KeepOpen. Otherwise only Ports are covered.
	WholeHost bool
	// Ports and KeepOpen are TCP and UDP destination ports. Budgets apply on Ports in either scope.
	Ports, KeepOpen []uint16
}

// State is everything that a layer should hold.
type State struct {
	Scope Scope
	// Bans holds one entry per prefix. Prefixes may overlap.
	Bans []Entry
	// Allowed wins over every ban.
	Allowed []Entry
	// ClientPorts are those on which a whole-host ban passes replies.
	ClientPorts []PortRange
	// Meanwhile is nil unless other calls may run during Sync.
	Meanwhile *Meanwhile
}

// Meanwhile lets a long Sync share its layer.
type Meanwhile struct {
	// Yield lets other calls run: any but Sync, Check and Close.
	Yield func()
	// Changes returns what those calls have done to the bans, which overrides State.Bans.
	Changes func() (put []Entry, remove []netip.Prefix)
}

// Batch is how many entries are written at a time, which bounds how long a new ban waits.
const Batch = 1000

// Batches yields the bans, and lets other calls run before each batch.
func (s State) Batches() iter.Seq[[]Entry] {
	return func(yield func([]Entry) bool) {
		for batch := range slices.Chunk(s.Bans, Batch) {
			if s.Meanwhile != nil {
				s.Meanwhile.Yield()
			}
			if !yield(batch) {
				return
			}
		}
	}
}

// Changes returns what must be written after the last of [State.Batches].
func (s State) Changes() (put []Entry, remove []netip.Prefix) {
	if s.Meanwhile == nil {
		return nil, nil
	}
	return s.Meanwhile.Changes()
}

// Stats are a layer's counters and state.
type Stats struct {
	// Detail says where the layer is attached, such as "eth0 (native)".
	Detail                                   string
	DroppedPackets, DroppedBytes             uint64
	DroppedDatagrams, DroppedSYNs, WouldDrop uint64
	// Detached reports that no packet reaches the layer yet, and AttachFailed that
	// this is because attaching it has failed. It keeps trying by itself.
	Detached, AttachFailed bool
}

// Adder is a [Backend] that has a faster way to write bans that it does not hold yet.
type Adder interface {
	Add([]Entry) error
	// Reserve says that about so many entries will be added for which [Entry.IsPermanent4] holds.
	Reserve(permanent4 int) error
}

// Backend is one kernel layer. Its methods are not called concurrently.
type Backend interface {
	// Sync makes the kernel hold exactly this state, whatever it held before.
	// A ban that is in both the old and the new state never lapses meanwhile.
	Sync(State) error
	// Restore quickly makes a damaged layer, which has been synced before, take
	// writes and enforce them. It ignores State.Bans, and keeps those that survive.
	Restore(State) error
	// Put adds bans, or gives existing ones a new expiry, earlier or later.
	Put([]Entry) error
	// Delete removes bans. A missing one is no error.
	Delete([]netip.Prefix) error
	// SetAllowed replaces the allow list.
	SetAllowed([]Entry) error
	// Check cheaply compares the kernel with what was written, and does the
	// layer's periodic maintenance. An error names damage that Sync repairs.
	Check() error
	Stats() (Stats, error)
	// Close releases descriptors and leaves the kernel enforcing.
	Close() error
}

// Resumer is a Backend that can take over the bans that an earlier run left in force.
type Resumer interface {
	// Resume is Restore, as the first call. It reports whether there were such bans.
	Resume(State) (kept bool, err error)
}
