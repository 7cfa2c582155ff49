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

func (e *exam) checkKernel() {
	var major, minor int
	if _, err := fmt.Sscanf(e.kernel, "%d.%d", &major, &minor); err == nil && slices.Compare([]int{major, minor}, oldestTested) >= 0 {
		e.ok("kernel", "Linux "+e.kernel)
		return
	}
	oldest := fmt.Sprintf("%d.%d", oldestTested[0], oldestTested[1])
	e.report(Warn, "kernel", fmt.Sprintf("Linux %s is older than %s, the oldest tested", e.kernel, oldest), "boot Linux "+oldest+" or later")
}

func (e *exam) lacks(wanted ...string) []string {
	return slices.DeleteFunc(wanted, func(name string) bool { return slices.Contains(e.capabilities, name) })
}

func (e *exam) checkCapabilities() {
	const remedy = `use sudo, or run it as a service with "sudo hv-edge install"`
	if e.Daemon != nil {
		if slices.Contains(e.Daemon.Capabilities, "CAP_NET_ADMIN") {
			e.ok("capabilities", "the daemon has kept "+strings.Join(e.Daemon.Capabilities, ", "))
		} else {
			e.report(Warn, "capabilities", "the daemon lacks CAP_NET_ADMIN, so it enforces only at accept", remedy)
		}
		return
	}
	for _, addr := range e.Config.Edge.Listen {
		if port := int(addr.Port()); port != 0 && port < e.firstOpenPort && len(e.lacks("CAP_NET_BIND_SERVICE")) > 0 {
			e.report(Fail, "capabilities", fmt.Sprintf("port %d needs CAP_NET_BIND_SERVICE", port), remedy)
			return
		}
	}
	if missing := e.lacks("CAP_NET_ADMIN", "CAP_BPF", "CAP_PERFMON"); len(missing) > 0 {
		e.report(Warn, "capabilities", "missing "+strings.Join(missing, ", "), remedy)
		return
	}
	e.ok("capabilities", "CAP_NET_ADMIN, CAP_BPF and CAP_PERFMON are held")
}

// layer is the running daemon's view of one, if it uses it.
func (e *exam) layer(name string) (control.Layer, bool) {
	if e.Daemon != nil {
		for _, l := range e.Daemon.Layers {
			if l.Name == name {
				return l, l.Active
			}
		}
	}
	return control.Layer{}, false
}

func (e *exam) checkLayers() {
	e.checkLayer("xdp", e.xdp, e.lacks("CAP_NET_ADMIN", "CAP_BPF", "CAP_PERFMON"), "the kernel accepts the program",
		"boot a kernel with CONFIG_BPF_SYSCALL, or let the container call bpf(); nftables enforces meanwhile")
	e.checkLayer("nftables", e.nftables, e.lacks("CAP_NET_ADMIN"), "the kernel has it",
		"sudo modprobe nf_tables; or install iptables, and ipset is used instead")
}

func (e *exam) checkLayer(name string, refusal error, missing []string, works, remedy string) {
	switch _, active := e.layer(name); {
	case active:
		e.ok(name, "in use")
	case refusal == nil:
		e.ok(name, works)
	case len(missing) > 0:
		e.report(Warn, name, "cannot be tried without "+strings.Join(missing, ", "), "sudo hv-edge doctor")
	default:
		e.report(Warn, name, refusal.Error(), remedy)
	}
}

func (e *exam) checkPins() {
	dir := e.Config.Edge.PinDir
	remedy := `"sudo hv-edge install" mounts one for the service; leave pin_dir unset to use it. By hand: sudo mount -t bpf bpf /sys/fs/bpf`
	xdp, _ := e.layer("xdp")
	switch _, why, unpinned := strings.Cut(xdp.Detail, "not pinned"); {
	case unpinned:
		e.report(Warn, "bpffs", "XDP is not pinned"+why, remedy)
	case !e.pinsOnBPF:
		e.report(Warn, "bpffs", dir+" is not on a BPF file system, so XDP would stop with the daemon", remedy)
	default:
		e.ok("bpffs", dir+" is on a BPF file system")
	}
}

func (e *exam) checkInterfaces() {
	const fallback = "nftables covers it; "
	xdp, _ := e.layer("xdp")
	for _, i := range e.interfaces {
		check, driver := "interface "+i.name, i.driver+": "
		ours := slices.Contains(strings.Split(strings.ReplaceAll(xdp.Detail, ";", ","), ", "), fmt.Sprintf("%s (%s)", i.name, i.mode))
		switch {
		case !i.ethernet:
			e.ok(check, driver+"no Ethernet header, so nftables covers it in place of XDP")
		case ours && i.mode == "native":
			e.ok(check, driver+"XDP is attached in native mode")
		case ours:
			e.report(Warn, check, driver+"XDP is attached in generic mode, which is slower",
				"native mode needs a driver with XDP, and often an MTU of 1500 and spare queues (ethtool -l "+i.name+")")
		case i.mode != "":
			e.report(Warn, check, fmt.Sprintf("%sXDP program %d is attached in %s mode, and no running hv-edge claims it", driver, i.program, i.mode),
				fallback+`a stopped hv-edge takes its own up again, and "bpftool net" names any other`)
		case e.Daemon != nil && e.guards(i):
			e.report(Warn, check, driver+"XDP is not attached: "+xdp.Detail, fallback+"see the findings on capabilities and xdp, and the key backend")
		case slices.Contains(nativeDrivers, i.driver):
			e.ok(check, driver+"native XDP is expected")
		default:
			e.report(Warn, check, driver+"generic XDP is expected, which is slower", "for the highest rates, use a card whose driver has XDP, such as virtio_net")
		}
	}
}

func (e *exam) guards(i iface) bool {
	return slices.ContainsFunc(e.Daemon.Listen, func(l netip.AddrPort) bool {
		return l.Addr().IsUnspecified() || slices.Contains(i.addrs, l.Addr())
	})
}
