package kernel

import (
	"context"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/nettest"
)

func TestMain(m *testing.M) { nettest.Main(m) }

const (
	guardedPort = 443
	sshPort     = 22
	otherPort   = 8080
	nobody      = 65534
	day         = 24 * time.Hour
	// patience bounds every wait whose length is not the point of the test.
	patience = 20 * time.Second
)

var (
	addr   = netip.MustParseAddr
	prefix = netip.MustParsePrefix

	allLayers = []Layer{XDP, Nftables, Ipset}
)

// family holds one IP version's addresses. The gateway is always allowed.
type family struct {
	host, gateway netip.Prefix
	// abuser and neighbour share subnet; stranger is outside it.
	abuser, neighbour, stranger netip.Addr
	subnet, everyone            netip.Prefix
	// router and guest are the ends of a link behind the host.
	router, guest netip.Prefix
}

var families = []family{{
	host: prefix("192.0.2.1/24"), gateway: prefix("192.0.2.2/24"),
	abuser: addr("198.51.100.7"), neighbour: addr("198.51.100.8"), stranger: addr("198.51.100.32"),
	subnet: prefix("198.51.100.0/27"), everyone: prefix("0.0.0.0/0"),
	router: prefix("10.0.0.1/24"), guest: prefix("10.0.0.2/24"),
}, {
	host: prefix("2001:db8::1/64"), gateway: prefix("2001:db8::2/64"),
	abuser: addr("2001:db8:bad:1::7"), neighbour: addr("2001:db8:bad:1::8"), stranger: addr("2001:db8:bad:2::7"),
	subnet: prefix("2001:db8:bad::/63"), everyone: prefix("::/0"),
	router: prefix("fd00::1/64"), guest: prefix("fd00::2/64"),
}}

func familyOf(a netip.Addr) family {
	if a.Is4() {
		return families[0]
	}
	return families[1]
}

// group is the same role in both families.
type group []netip.Prefix

func role(pick func(family) netip.Prefix) group { return group{pick(families[0]), pick(families[1])} }
func single(a netip.Addr) netip.Prefix          { return netip.PrefixFrom(a, a.BitLen()) }

var (
	abusers    = role(func(f family) netip.Prefix { return single(f.abuser) })
	neighbours = role(func(f family) netip.Prefix { return single(f.neighbour) })
	strangers  = role(func(f family) netip.Prefix { return single(f.stranger) })
	gateways   = role(func(f family) netip.Prefix { return single(f.gateway.Addr()) })
	subnets    = role(func(f family) netip.Prefix { return f.subnet })
	everyone   = role(func(f family) netip.Prefix { return f.everyone })
)

func (g group) until(expires time.Time) (entries []Entry) {
	for _, p := range g {
		entries = append(entries, Entry{Prefix: p, Expires: expires})
	}
	return entries
}

func (g group) lasting(d time.Duration) []Entry { return g.until(time.Now().Add(d)) }
func (g group) forever() []Entry                { return g.until(time.Time{}) }

// rig is a guarded host, and a gateway through which any source can reach it.
type rig struct {
	testing.TB
	host, outside *nettest.Namespace
	options       Options
	fw            *Firewall
	udpSockets    map[netip.AddrPort]*net.UDPConn
}

func newRig(t testing.TB, layers ...Layer) *rig {
	t.Helper()
	nettest.Require(t, "nft", "ipset", "iptables", "ip6tables")
	r := &rig{TB: t, host: nettest.TempNamespace(t), outside: nettest.TempNamespace(t)}
	r.udpSockets = map[netip.AddrPort]*net.UDPConn{}
	r.connect()
	r.options = Options{Layers: layers, Scope: Scope{Ports: []uint16{guardedPort}}, PinDir: t.TempDir()}
	if layers == nil || slices.Contains(layers, XDP) {
		r.options.PinDir = nettest.TempBPF(t) // the others also work in a user namespace
	}
	for _, f := range families {
		r.options.Addrs = append(r.options.Addrs, f.host.Addr())
	}
	return r
}

func (r *rig) connect() {
	r.Helper()
	r.must(nettest.Join(
		nettest.End{Namespace: r.host, Name: "eth0", Addrs: role(func(f family) netip.Prefix { return f.host })},
		nettest.End{Namespace: r.outside, Name: "eth0", Addrs: role(func(f family) netip.Prefix { return f.gateway })},
	))
	for _, f := range families {
		r.must(r.host.AddRoute(f.everyone, f.gateway.Addr()))
	}
}

// eachLayer runs a test once for each layer, on its own.
func eachLayer(t *testing.T, test func(r *rig)) {
	t.Parallel()
	for _, layer := range allLayers {
		t.Run(string(layer), func(t *testing.T) {
			t.Parallel()
			test(newRig(t, layer))
		})
	}
}

func (r *rig) layer() Layer { return r.options.Layers[0] }

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) tryOpen(bans, allowed []Entry) (fw *Firewall, err error) {
	err = r.confined(func() error {
		fw, err = Open(r.options, bans, slices.Concat(allowed, gateways.forever()))
		return err
	})
	if err == nil {
		r.Cleanup(func() { r.must(fw.Close()) })
	}
	return fw, err
}

func (r *rig) open(bans ...Entry) {
	r.Helper()
	fw, err := r.tryOpen(bans, nil)
	r.must(err)
	r.fw = fw
}

func (r *rig) update(put []Entry, remove []netip.Prefix) error {
	return r.confined(func() error { return r.fw.Update(put, remove) })
}

func (r *rig) ban(bans []Entry) { r.Helper(); r.must(r.update(bans, nil)) }
func (r *rig) unban(g group)    { r.Helper(); r.must(r.update(nil, g)) }

func (r *rig) allow(allowed []Entry) {
	r.Helper()
	r.must(r.confined(func() error { return r.fw.SetAllowed(slices.Concat(allowed, gateways.forever())) }))
}

func (r *rig) cleanup() (removed []string, err error) {
	err = r.host.Do(func() error {
		removed, err = Cleanup(r.options.PinDir)
		return err
	})
	return removed, err
}

// run keeps the firewall's upkeep going until the test ends.
func (r *rig) run() {
	r.background(func(ctx context.Context) {
		if err := r.confined(func() error { r.fw.Run(ctx); return nil }); err != nil {
			r.Error(err)
		}
	})
}

func (r *rig) background(f func(context.Context)) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f(r.Context())
	}()
	r.Cleanup(func() { <-done })
}

func (r *rig) exec(program string, args ...string) string {
	r.Helper()
	out, err := r.host.Output(program, args...)
	r.must(err)
	return out
}

func (r *rig) status() LayerStatus { return r.fw.Status()[slices.Index(allLayers, r.layer())] }

func (r *rig) upkeep() {
	r.Helper()
	r.must(r.confined(func() error { return r.fw.modify(r.fw.check) }))
}

// expectNoRepair catches a write that only worked because the layer was then
// rewritten, and a check that sees damage where there is none.
func (r *rig) expectNoRepair() {
	r.Helper()
	r.upkeep()
	if s := r.status(); !s.Healthy || s.Repairs != 0 {
		r.Errorf("status = %+v, want healthy with no repair", s)
	}
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		late := time.Now().After(deadline)
		if done() {
			return
		}
		if late {
			r.Fatalf("waited %v for %s", patience, what)
		}
	}
}

// asService calls f on the host as an ordinary user with only these capabilities.
func (r *rig) asService(capabilities []int, f func()) {
	r.Helper()
	var host netns.NsHandle
	r.must(r.host.Do(func() (err error) { host, err = netns.Get(); return err }))
	defer host.Close()
	var sets [2]unix.CapUserData
	for _, c := range capabilities {
		sets[0].Permitted |= 1 << c
		sets[0].Effective |= 1 << c
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good: the thread ends with the goroutine
		err := netns.Set(host)
		if err == nil {
			err = unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0)
		}
		if err == nil {
			// unix.Setresuid would change every thread.
			if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, nobody, nobody, nobody); errno != 0 {
				err = errno
			}
		}
		if err == nil {
			err = unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
		}
		if err == nil {
			f()
		}
		result <- err
	}()
	r.must(<-result)
}
