package doctor

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/bpf"
	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/host"
)

// Facts are what was seen on a host.
type Facts struct {
	Config *config.Config
	// Daemon is nil unless one runs.
	Daemon *daemon.Status

	kernel       string
	capabilities []string
	// xdp and nftables say why the kernel refused each, if it did.
	xdp, nftables error
	pinsOnBPF     bool
	interfaces    []iface
	// filters name other programs' tables that drop by default, and the chains that show that ufw or Docker is in use.
	filters []string
	// legacyTables are those of iptables-legacy, which nftables does not show.
	legacyTables []string
	synCookies   string
	descriptors  uint64
	listeners    []host.Listener
	listenersErr error
	sshPorts     []uint16
	hostAddrs    []netip.Addr
	// firstUnprivilegedPort is the lowest that needs no capability.
	firstUnprivilegedPort int
	clockSynced           bool
}

type iface struct {
	name, driver string
	ethernet     bool
	addrs        []netip.Addr
	// mode is native or generic if any program is attached.
	mode    string
	program uint32
	// lower is the device beneath a VLAN, macvlan or ipvlan.
	lower *iface
}

// Gather looks at this host. It loads the XDP program, but attaches and changes nothing.
func Gather(settings *config.Config, running *daemon.Status) Facts {
	f := Facts{
		Config: settings, Daemon: running, capabilities: capabilities.Held(),
		kernel: readText("/proc/sys/kernel/osrelease"), synCookies: readText("/proc/sys/net/ipv4/tcp_syncookies"),
		legacyTables: strings.Fields(readText("/proc/net/ip_tables_names")),
		pinsOnBPF:    isOnBPF(settings.Edge.PinDir), descriptors: descriptorLimit(running),
	}
	f.firstUnprivilegedPort, _ = strconv.Atoi(readText("/proc/sys/net/ipv4/ip_unprivileged_port_start"))
	filter, err := bpf.Load(bpf.Options{Capacity: 1})
	if f.xdp = err; err == nil {
		f.xdp = filter.Close()
	}
	f.filters, f.nftables = otherFilters()
	f.interfaces, f.hostAddrs = interfaces()
	f.listeners, f.listenersErr = host.Listeners()
	f.sshPorts = host.SSHPorts("/", f.listeners)
	state, err := unix.Adjtimex(&unix.Timex{})
	f.clockSynced = err == nil && state != unix.TIME_ERROR
	return f
}

// readText gives nothing for a file that this kernel lacks or hides.
func readText(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

// isOnBPF checks a directory that does not exist yet by its nearest parent.
func isOnBPF(dir string) bool {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return filepath.Dir(dir) != dir && isOnBPF(filepath.Dir(dir))
	}
	return uint32(stat.Type) == unix.BPF_FS_MAGIC
}

// descriptorLimit is the daemon's, or else the one that it would inherit from here.
func descriptorLimit(running *daemon.Status) uint64 {
	if running != nil {
		if process, err := procfs.NewProc(running.PID); err == nil {
			if limits, err := process.Limits(); err == nil {
				return limits.OpenFiles
			}
		}
	}
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // It fails only for an unknown resource.
	return limit.Cur
}

func otherFilters() (found []string, err error) {
	conn, err := nftables.New()
	if err != nil {
		return nil, err
	}
	chains, err := conn.ListChains()
	for _, c := range chains {
		incoming := c.Hooknum != nil && (*c.Hooknum == *nftables.ChainHookInput || *c.Hooknum == *nftables.ChainHookPrerouting)
		// firewalld accepts by policy, and rejects in its last rule.
		drops := c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop || c.Table.Name == "firewalld"
		if incoming && drops {
			found = append(found, c.Table.Name)
		}
		if c.Name == "ufw-user-input" || c.Name == "DOCKER" {
			found = append(found, c.Name)
		}
	}
	slices.Sort(found)
	return slices.Compact(found), err
}

// interfaces lists those with an address that others can reach, and all of the host's addresses.
func interfaces() (found []iface, all []netip.Addr) {
	links, _ := netlink.LinkList() // An interrupted listing still gives most of them.
	byIndex := map[int]*iface{}
	for _, link := range links {
		byIndex[link.Attrs().Index] = new(iface)
	}
	for _, link := range links {
		attrs := link.Attrs()
		i := iface{name: attrs.Name, driver: driverOf(link), ethernet: attrs.EncapType == "ether"}
		if slices.Contains([]string{"vlan", "macvlan", "ipvlan"}, link.Type()) && attrs.NetNsID < 0 {
			i.lower = byIndex[attrs.ParentIndex]
		}
		addrs, _ := netlink.AddrList(link, netlink.FAMILY_ALL)
		for _, a := range addrs {
			addr, _ := netip.AddrFromSlice(a.IP)
			if all = append(all, addr.Unmap()); addr.Unmap().IsGlobalUnicast() {
				i.addrs = append(i.addrs, addr.Unmap())
			}
		}
		if xdp := attrs.Xdp; xdp != nil && xdp.Attached {
			i.mode, i.program = "native", xdp.ProgId
			if xdp.AttachMode == nl.XDP_ATTACHED_SKB {
				i.mode = "generic"
			}
		}
		if *byIndex[attrs.Index] = i; len(i.addrs) > 0 {
			found = append(found, i)
		}
	}
	return found, all
}

func driverOf(link netlink.Link) string {
	if socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
		defer unix.Close(socket)
		if info, err := unix.IoctlGetEthtoolDrvinfo(socket, link.Attrs().Name); err == nil {
			return unix.ByteSliceToString(info.Driver[:])
		}
	}
	return link.Type()
}
