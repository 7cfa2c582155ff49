package xdp

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

const guardedPort = 4430

var (
	addr   = netip.MustParseAddr
	prefix = netip.MustParsePrefix

	everywhere = []netip.Addr{netip.IPv6Unspecified()}
	// state bans host 2 on every cable, in both families.
	state = layer.State{
		Scope: layer.Scope{Ports: []uint16{guardedPort}},
		Bans: []layer.Entry{
			{Prefix: prefix("10.0.0.2/32")}, {Prefix: prefix("10.0.1.2/32")},
			{Prefix: prefix("fd00:0:0:2::/64")}, {Prefix: prefix("fd00:1:0:2::/64")},
		},
	}
)

func TestMain(m *testing.M) { nettest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("error = %v, want one with %q", err, text)
	}
}

// lab is a server and a client. Cable n is eth<n> at both ends. On it, host 1 is
// the server, 2 is an abuser and 3 is honest.
type lab struct {
	t              *testing.T
	server, client *nettest.Namespace
	pinDir         string
	listener       *net.UDPConn
}

func newLab(t *testing.T) *lab {
	l := &lab{t: t, server: nettest.TempNamespace(t), client: nettest.TempNamespace(t), pinDir: filepath.Join(nettest.TempBPF(t), "hv-edge")}
	l.plug(0)
	l.do(func() (err error) {
		l.listener, err = net.ListenUDP("udp", &net.UDPAddr{Port: guardedPort})
		return err
	})
	t.Cleanup(func() { l.listener.Close() })
	return l
}

func hostAddrs(cable, host byte) [2]netip.Addr {
	return [2]netip.Addr{netip.AddrFrom4([4]byte{10, 0, cable, host}), netip.AddrFrom16([16]byte{0xfd, 3: cable, 7: host, 15: 1})}
}

func (l *lab) plug(cable byte) {
	l.t.Helper()
	end := func(ns *nettest.Namespace, hosts ...byte) nettest.End {
		end := nettest.End{Namespace: ns, Name: "eth" + string('0'+rune(cable))}
		for _, host := range hosts {
			addrs := hostAddrs(cable, host)
			end.Addrs = append(end.Addrs, netip.PrefixFrom(addrs[0], 24), netip.PrefixFrom(addrs[1], 48))
		}
		return end
	}
	must(l.t, nettest.Join(end(l.server, 1), end(l.client, 2, 3)))
}

func (l *lab) unplug(name string) {
	l.t.Helper()
	device := l.link(name)
	l.do(func() error { return netlink.LinkDel(device) })
}

func (l *lab) do(f func() error) {
	l.t.Helper()
	must(l.t, l.server.Do(f))
}

func (l *lab) link(name string) (found netlink.Link) {
	l.t.Helper()
	l.do(func() (err error) {
		found, err = netlink.LinkByName(name)
		return err
	})
	return found
}

// add makes an interface in the server, with an address.
func (l *lab) add(device netlink.Link, address string) {
	l.t.Helper()
	l.do(func() error { return netlink.LinkAdd(device) })
	must(l.t, l.server.AddAddrs(device.Attrs().Name, prefix(address)))
}

func (l *lab) tryOpen(opts Options) (m *Backend, err error) {
	err = l.server.Do(func() error {
		m, err = Open(opts)
		return err
	})
	if err == nil {
		l.t.Cleanup(func() { m.Close() })
	}
	return m, err
}

func (l *lab) open(opts Options) *Backend {
	l.t.Helper()
	m, err := l.tryOpen(opts)
	must(l.t, err)
	return m
}

func (l *lab) start(guarded []netip.Addr) *Backend {
	l.t.Helper()
	m := l.open(Options{PinDir: l.pinDir, Addrs: guarded, Capacity: 100})
	l.do(func() error { return errors.Join(m.Sync(state), m.Check()) })
	return m
}

// repair expects Check to name some damage, and Sync to mend it.
func (l *lab) repair(m *Backend, damage string) {
	l.t.Helper()
	expectError(l.t, m.Check(), damage)
	l.do(func() error { return errors.Join(m.Sync(state), m.Check()) })
}

func (l *lab) expectDetail(m *Backend, parts ...string) {
	l.t.Helper()
	stats, err := m.Stats()
	must(l.t, err)
	for _, part := range parts {
		if !strings.Contains(stats.Detail, part) {
			l.t.Errorf("detail %q lacks %q", stats.Detail, part)
		}
	}
}

func (l *lab) dial(source, target netip.Addr) net.Conn {
	l.t.Helper()
	conn, err := l.client.Dialer(source)(l.t.Context(), "udp", netip.AddrPortFrom(target, guardedPort).String())
	must(l.t, err)
	l.t.Cleanup(func() { conn.Close() })
	return conn
}

// abuserGetsThrough sends from the abuser and the honest host in turn, until the
// server has heard the one once or the other many times.
func (l *lab) abuserGetsThrough(cable byte, family int) bool {
	l.t.Helper()
	const enough = 20
	target := hostAddrs(cable, 1)[family]
	abuser, honest := l.dial(hostAddrs(cable, 2)[family], target), l.dial(hostAddrs(cable, 3)[family], target)
	must(l.t, l.listener.SetReadDeadline(time.Now().Add(20*time.Second)))
	for range enough {
		for _, conn := range []net.Conn{abuser, honest} {
			_, err := conn.Write([]byte("hello"))
			must(l.t, err)
		}
		for heard := ""; heard != honest.LocalAddr().String(); {
			_, sender, err := l.listener.ReadFromUDP(make([]byte, 16))
			must(l.t, err)
			if heard = sender.String(); heard == abuser.LocalAddr().String() {
				return true
			}
		}
	}
	return false
}

func (l *lab) expectDropping(cable byte, want bool) {
	l.t.Helper()
	for family, name := range []string{"IPv4", "IPv6"} {
		if got := !l.abuserGetsThrough(cable, family); got != want {
			l.t.Errorf("cable %d, %s: dropping = %v, want %v", cable, name, got, want)
		}
	}
}

// holding runs f in the server, on a thread that has only these capabilities in effect.
func (l *lab) holding(capabilities []int, f func() error) error {
	return l.server.Do(func() error {
		header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
		var all [2]unix.CapUserData
		must(l.t, unix.Capget(&header, &all[0]))
		few := all
		few[0].Effective, few[1].Effective = 0, 0
		for _, c := range capabilities {
			few[c/32].Effective |= 1 << (c % 32)
		}
		must(l.t, unix.Capset(&header, &few[0]))
		defer func() { must(l.t, unix.Capset(&header, &all[0])) }()
		return f()
	})
}

func (l *lab) expectNoPins() {
	l.t.Helper()
	if left, err := os.ReadDir(l.pinDir); !errors.Is(err, os.ErrNotExist) {
		l.t.Errorf("left behind: %v, %v", left, err)
	}
}
