package kernel

import (
	"time"

	"github.com/hv-edge/hv-edge/bpf"
	"github.com/hv-edge/hv-edge/kernel/internal/ipset"
	"github.com/hv-edge/hv-edge/kernel/internal/layer"
	"github.com/hv-edge/hv-edge/kernel/internal/nft"
	"github.com/hv-edge/hv-edge/kernel/internal/xdp"
)

// driver is how one layer is opened and removed.
type driver struct {
	name    Layer
	open    func(Options) (layer.Backend, error)
	cleanup func(pinDir string) (removed []string, err error)
	// fallbackFor is the layer that this one replaces when it is missing.
	fallbackFor Layer
	// checkPause spaces out checks that are too costly to run every checkInterval.
	checkPause time.Duration
}

var drivers = []driver{
	{
		name: XDP,
		open: func(o Options) (layer.Backend, error) {
			return xdp.Open(xdp.Options{
				PinDir: o.PinDir, Addrs: o.Addrs, Capacity: o.Capacity, Overflow: listCapacity, Hosts4: o.listed.hosts4, Hosts6: o.listed.hosts6,
				Spare4: spareListed, Sizes: o.budgetSizes(), Rates: bpf.Rates(o.Budgets), Observe: o.Observe,
			})
		},
		cleanup: xdp.Cleanup,
	},
	{
		name:    Nftables,
		open:    func(o Options) (layer.Backend, error) { return nft.Open(o.Slots) },
		cleanup: func(string) ([]string, error) { return nft.Cleanup() },
	},
	{
		name:        Ipset,
		open:        func(o Options) (layer.Backend, error) { return ipset.Open(o.Capacity + MaxListed) },
		cleanup:     func(string) ([]string, error) { return ipset.Cleanup() },
		fallbackFor: Nftables,
		checkPause:  900 * time.Millisecond, // every fourth checkInterval
	},
}
