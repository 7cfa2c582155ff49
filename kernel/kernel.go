// Package kernel enforces a ban table in the Linux kernel.
//
// A [Firewall] writes the same bans and allow list to each layer in use, checks
// them, and repairs what others have changed. The layers outlive the process:
// entries expire by themselves, and [Cleanup] removes the rest.
package kernel

import (
	"log/slog"
	"net/netip"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

// Layer names a place in the kernel where packets are dropped.
type Layer string

// The layers, in the order that a packet passes them.
const (
	XDP      Layer = "xdp"
	Nftables Layer = "nftables"
	Ipset    Layer = "ipset"
)

// Entry is a Prefix with the time at which it Expires. The zero time means never.
type Entry = layer.Entry

// Scope says which packets of a banned source are dropped: TCP and UDP to Ports or,
// with WholeHost, everything but TCP and UDP to KeepOpen, and replies to the host's own TCP, DNS and NTP.
// Budgets apply on Ports in either case.
type Scope = layer.Scope

// Options configures a [Firewall].
type Options struct {
	// Layers must all work. Nil takes what the host offers: XDP and nftables,
	// or ipset where nftables is missing. An empty list uses none.
	Layers []Layer
	// Addrs are the guarded addresses. XDP attaches to the interfaces that carry them.
	Addrs []netip.Addr
	Scope Scope
	// PinDir is where XDP keeps its state, on a BPF file system.
	PinDir string
	// Capacity is the most bans that the kernel holds. Zero means 262,144.
	Capacity int
	// List, if set, is in force from the start, as after [Firewall.SetList].
	List List
	// DeferList lets [Open] return before a long List is written, which [Firewall.Run] then does.
	// Meanwhile the bans are in force, and so is what an earlier run listed.
	DeferList bool
	Budgets   Budgets
	// Slots are in force from the start, as after [Firewall.SetSlots].
	Slots Slots
	// Observe starts the firewall as after [Firewall.SetObserve].
	Observe bool
	// BudgetSources4 and BudgetSources6 are how many strangers the budgets tell
	// apart. Zero means 65,536 and 16,384.
	BudgetSources4, BudgetSources6 int
	// KnownSources and Flows are the most of each. Zero means 65,536.
	KnownSources, Flows int
	// Logger records damage and repairs. Nil discards.
	Logger *slog.Logger

	listed listSize
}

const (
	defaultCapacity = 1 << 18
	maxCapacity     = 1 << 24
)

// LayerStatus describes one layer.
type LayerStatus struct {
	Layer Layer
	// Active reports that the layer is in use. XDP is not while it waits for a
	// suitable interface.
	Active bool
	// Healthy reports that it is in use and holds every ban.
	Healthy bool
	// Detail says where it is attached, why it is not in use, or what is wrong.
	Detail string
	// Both count the list's entries too, since it takes none of the bans' room.
	Entries, Capacity int
	// The counters never fall while the Firewall is open.
	DroppedPackets, DroppedBytes, Repairs uint64
	// DroppedDatagrams and DroppedSYNs were over a budget, and are not among
	// DroppedPackets. WouldDrop passed only because the firewall observes.
	// XDP alone counts these.
	DroppedDatagrams, DroppedSYNs, WouldDrop uint64
}
