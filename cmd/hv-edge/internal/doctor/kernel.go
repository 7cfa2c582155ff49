package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hv-edge/hv-edge/edge/control"
)

var oldestTested = []int{6, 1}

// nativeDrivers are the common ones with XDP support of their own.
var nativeDrivers = strings.Fields(`bnxt_en bonding ena gve hv_netvsc i40e ice igb igc ixgbe ixgbevf mana mlx4_core
	mlx5_core mvneta mvpp2 nfp qede sfc tun veth vif virtio_net vmxnet3`)

func (c *checker) checkKernel() {
	var major, minor int
	if _, err := fmt.Sscanf(c.kernel, "%d.%d", &major, &minor); err == nil && slices.Compare([]int{major, minor}, oldestTested) >= 0 {
		c.ok("kernel", "Linux "+c.kernel)
		return
	}
	oldest := fmt.Sprintf("%d.%d", oldestTested[0], oldestTested[1])
	c.report(Warn, "kernel", fmt.Sprintf("Linux %s is older than %s, the oldest tested", c.kernel, oldest), "boot Linux "+oldest+" or later")
}

func (c *checker) lacks(wanted ...string) []string {
	return slices.DeleteFunc(wanted, func(name string) bool { return slices.Contains(c.capabilities, name) })
}

func (c *checker) checkCapabilities() {
	const remedy = `use sudo, or run it as a service with "sudo hv-edge install"`
	if c.Daemon != nil {
		if slices.Contains(c.Daemon.Capabilities, "CAP_NET_ADMIN") {
			c.ok("capabilities", "the daemon has kept "+strings.Join(c.Daemon.Capabilities, ", "))
		} else {
			c.report(Warn, "capabilities", "the daemon lacks CAP_NET_ADMIN, so the kernel drops nothing, and banned clients are reset after they connect", remedy)
		}
		return
	}
	for _, addr := range c.Config.Listeners() {
		if port := int(addr.Port()); port != 0 && port < c.firstUnprivilegedPort && len(c.lacks("CAP_NET_BIND_SERVICE")) > 0 {
			c.report(Fail, "capabilities", fmt.Sprintf("port %d needs CAP_NET_BIND_SERVICE", port), remedy)
			return
		}
	}
	if missing := c.lacks("CAP_NET_ADMIN", "CAP_BPF", "CAP_PERFMON"); len(missing) > 0 {
		c.report(Warn, "capabilities", "missing "+strings.Join(missing, ", "), remedy)
		return
	}
	c.ok("capabilities", "CAP_NET_ADMIN, CAP_BPF and CAP_PERFMON are held")
}

// layer is the running daemon's view of one, if it uses it.
func (c *checker) layer(name string) (control.Layer, bool) {
	if c.Daemon != nil {
		for _, l := range c.Daemon.Layers {
			if l.Name == name {
				return l, l.Active
			}
		}
	}
	return control.Layer{}, false
}

func (c *checker) checkLayers() {
	c.checkLayer("xdp", c.xdp, c.lacks("CAP_NET_ADMIN", "CAP_BPF", "CAP_PERFMON"), "the kernel accepts the program",
		"boot a kernel with CONFIG_BPF_SYSCALL, or let the container call bpf(); nftables enforces meanwhile")
	c.checkLayer("nftables", c.nftables, c.lacks("CAP_NET_ADMIN"), "the kernel supports it",
		"sudo modprobe nf_tables; or install iptables, and ipset is used instead")
}

func (c *checker) checkLayer(name string, failure error, missing []string, works, remedy string) {
	switch _, active := c.layer(name); {
	case active:
		c.ok(name, "in use")
	case failure == nil:
		c.ok(name, works)
	case len(missing) > 0:
		c.report(Warn, name, "cannot be checked without "+strings.Join(missing, ", "), "sudo hv-edge doctor")
	default:
		c.report(Warn, name, failure.Error(), remedy)
	}
}

func (c *checker) checkPins() {
	dir := c.Config.Edge.PinDir
	remedy := `"sudo hv-edge install" mounts one for the service; leave pin_dir unset to use it. By hand: sudo mount -t bpf bpf /sys/fs/bpf`
	xdp, _ := c.layer("xdp")
	switch _, why, unpinned := strings.Cut(xdp.Detail, "not pinned"); {
	case unpinned:
		c.report(Warn, "bpffs", "XDP is not pinned"+why, remedy)
	case !c.pinsOnBPF:
		c.report(Warn, "bpffs", dir+" is not on a BPF file system, so XDP would stop with the daemon", remedy)
	default:
		c.ok("bpffs", dir+" is on a BPF file system")
	}
}

func (c *checker) checkInterfaces() {
	const fallback = "nftables enforces on this interface meanwhile; "
	xdp, _ := c.layer("xdp")
	for _, upper := range c.interfaces {
		i, check, driver := upper, "interface "+upper.name, upper.driver+": "
		// The program goes on the lowest device that is free, or that has it already.
		for i.mode == "" && i.lower != nil && (i.lower.mode == "" || c.Daemon == nil || strings.Contains(xdp.Detail, i.lower.name+" (")) {
			i = *i.lower
			driver = fmt.Sprintf("%s, by way of %s: ", i.driver, i.name)
		}
		ours := slices.Contains(strings.Split(strings.ReplaceAll(xdp.Detail, ";", ","), ", "), fmt.Sprintf("%s (%s)", i.name, i.mode))
		switch {
		case !i.ethernet:
			c.ok(check, driver+"no Ethernet header, so nftables enforces here instead of XDP")
		case ours && i.mode == "native":
			c.ok(check, driver+"XDP is attached in native mode")
		case ours:
			c.report(Warn, check, driver+"XDP is attached in generic mode, which is slower, and turns GRO off for all of its traffic"+whyGeneric(xdp.Detail, i.name),
				"native mode needs a driver with XDP, and often an MTU of 1500 and spare queues (ethtool -l "+i.name+")")
		case i.mode != "":
			c.report(Warn, check, fmt.Sprintf("%sXDP program %d is attached in %s mode, and does not belong to a running hv-edge", driver, i.program, i.mode),
				fallback+`hv-edge reuses its own program when it starts, and "bpftool net" names any other`)
		case c.Daemon != nil && c.guards(upper):
			c.report(Warn, check, driver+"XDP is not attached: "+xdp.Detail, fallback+"see the findings on capabilities and xdp, and the backend setting")
		case slices.Contains(nativeDrivers, i.driver):
			c.ok(check, driver+"XDP should attach in native mode")
		default:
			c.report(Warn, check, driver+"XDP will probably attach in generic mode, which is slower, and turns GRO off for all of its traffic",
				"for the highest rates, use a card whose driver has XDP, such as virtio_net")
		}
	}
}

// whyGeneric picks the cause out of the layer's note on an interface.
func whyGeneric(detail, name string) string {
	for note := range strings.SplitSeq(detail, "; ") {
		if names, why, _ := strings.Cut(note, ": "); strings.HasPrefix(note, "generic mode") && slices.Contains(strings.Fields(names), name) {
			return "; " + why
		}
	}
	return ""
}

func (c *checker) guards(i iface) bool {
	return len(c.Daemon.Watched) > 0 || slices.ContainsFunc(c.daemonListeners(), func(l netip.AddrPort) bool {
		return l.Addr().IsUnspecified() || slices.Contains(i.addrs, l.Addr())
	})
}
