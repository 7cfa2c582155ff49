// Package mirror states what every kernel layer does with the ban table.
package mirror

import (
	"errors"
	"net/netip"
	"time"
)

// ErrFull reports that a layer has no room for another entry.
var ErrFull = errors.New("table is full")

// Entry is a masked prefix with its expiry. The zero Expires means never.
type Entry struct {
	Prefix  netip.Prefix
	Expires time.Time
}

// Scope says which packets of a banned source are dropped.
type Scope struct {
	// WholeHost drops everything but KeepOpen. Otherwise only Ports are covered.
	WholeHost bool
	// Ports and KeepOpen are TCP and UDP destination ports.
	Ports, KeepOpen []uint16
}

// State is everything that a layer should hold.
type State struct {
	Scope Scope
	// Bans holds one entry per prefix. Prefixes may overlap.
	Bans []Entry
	// Allowed wins over every ban.
	Allowed []Entry
}

// Stats is a layer's own account of its work.
type Stats struct {
	// Detail says where the layer is hooked in, such as "eth0 (native)".
	Detail                                   string
	DroppedPackets, DroppedBytes             uint64
	DroppedDatagrams, DroppedSYNs, WouldDrop uint64
	// Unhooked reports that no packet meets the layer yet, and Refused that this
	// is because hooking it in has failed. It keeps trying by itself.
	Unhooked, Refused bool
}

// Adder is a [Mirror] that is quicker with bans that it is sure not to hold.
type Adder interface {
	Add([]Entry) error
}

// Mirror is one kernel layer. Its methods are not called concurrently.
type Mirror interface {
	// Sync makes the kernel hold exactly this state, whatever it held before.
	// A ban that is in both the old and the new state never lapses meanwhile.
	Sync(State) error
	// Put adds bans, or gives existing ones a new expiry, earlier or later.
	Put([]Entry) error
	// Delete removes bans. A missing one is no error.
	Delete([]netip.Prefix) error
	// SetAllowed replaces the allow list.
	SetAllowed([]Entry) error
	// Check cheaply compares the kernel with what was written, and does the
	// layer's periodic upkeep. An error names damage that Sync repairs.
	Check() error
	// Bans reads the running bans back from the kernel.
	Bans() ([]Entry, error)
	Stats() (Stats, error)
	// Close releases descriptors and leaves the kernel enforcing.
	Close() error
}
