package kernel

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/nettest"
)

func (p packet) flagged(flags byte) packet {
	p.header[13] = flags
	return p
}

// echo serves one TCP connection or one datagram outside, and reports whether the host gets its answer.
func (r *rig) echo(network string, server netip.AddrPort) error {
	var listener net.Listener
	var socket net.PacketConn
	r.must(r.outside.Do(func() (err error) {
		if network == "tcp" {
			listener, err = net.Listen(network, server.String())
		} else {
			socket, err = net.ListenPacket(network, server.String())
		}
		return err
	}))
	word := make([]byte, 5)
	if listener != nil {
		defer listener.Close()
		go func() {
			if conn, err := listener.Accept(); err == nil {
				defer conn.Close()
				_, _ = io.Copy(conn, conn) // The caller sees any failure.
			}
		}()
	} else {
		defer socket.Close()
		go func() {
			if _, client, err := socket.ReadFrom(word); err == nil {
				_, _ = socket.WriteTo(word, client)
			}
		}()
	}
	return r.host.Do(func() error {
		conn, err := net.DialTimeout(network, server.String(), patience)
		if err != nil {
			return err
		}
		defer conn.Close()
		_, errWrite := conn.Write([]byte("hello"))
		errDeadline := conn.SetDeadline(time.Now().Add(patience))
		_, errRead := io.ReadFull(conn, make([]byte, len(word)))
		return errors.Join(errWrite, errDeadline, errRead)
	})
}

func TestHostScopePassesReplies(t *testing.T) {
	const guardedClientPort, syn, ack = 20100, 0x02, 0x10
	eachLayer(t, func(r *rig) {
		r.must(r.host.Sysctl("ipv4/ip_local_port_range", "20000 30000"))
		r.must(r.host.Sysctl("ipv4/ip_local_reserved_ports", "20100"))
		r.options.Scope = Scope{WholeHost: true, Ports: []uint16{guardedPort, guardedClientPort}}
		r.open(abusers.forever()...)
		r.must(r.outside.AddAddrs("eth0", abusers...))
		for _, abuser := range abusers {
			at := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(abuser.Addr(), port) }
			r.must(errors.Join(r.echo("tcp", at(443)), r.echo("udp", at(53)), r.echo("udp", at(123))))
			if err := r.host.Do(func() error {
				_, err := net.DialTimeout("tcp", at(1).String(), patience)
				return err
			}); !errors.Is(err, unix.ECONNREFUSED) {
				r.Errorf("a closed port gave %v", err)
			}
		}
		for _, port := range []uint16{20000, guardedClientPort - 1, guardedClientPort + 1, 30000} {
			r.expect(passed, abusers, tcp(port).flagged(ack))
			r.expect(dropped, abusers, tcp(port).flagged(syn), udp(port))
		}
		for _, port := range []uint16{19999, guardedClientPort, 30001} {
			r.expect(dropped, abusers, tcp(port).flagged(ack))
		}
		r.expect(dropped, abusers, udp(53).reply()) // to port 40000
		r.expectNoRepair()
	})
}

func TestBridgesThatComeAndGoAreNoRepair(t *testing.T) {
	t.Parallel()
	r := newRig(t, XDP)
	r.options.Addrs = []netip.Addr{netip.IPv6Unspecified()}
	r.open(abusers.forever()...)
	for _, present := range slices.Repeat([]bool{true, false}, 3) {
		bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "docker0"}}
		if present {
			r.must(r.host.Do(func() error { return netlink.LinkAdd(bridge) }))
			r.must(r.host.AddAddrs(bridge.Name, prefix("172.17.0.1/16")))
		} else {
			r.must(r.host.Do(func() error { return netlink.LinkDel(bridge) }))
		}
		r.expectNoRepair()
		if detail := r.status().Detail; strings.Contains(detail, "docker0 (generic)") != present {
			t.Errorf("with the bridge present = %v: %s", present, detail)
		}
	}
	r.expect(dropped, abusers)
}

func TestLegacyIptablesWithoutItsLock(t *testing.T) {
	r := newRig(t, Ipset)
	nettest.Require(t, "xtables-legacy-multi")
	legacy, err := exec.LookPath("xtables-legacy-multi")
	r.must(err)
	dir := t.TempDir()
	for _, name := range []string{"iptables-save", "iptables-restore", "ip6tables-save", "ip6tables-restore"} {
		r.must(os.Symlink(legacy, filepath.Join(dir, name)))
	}
	lock := filepath.Join(dir, "xtables.lock")
	r.must(errors.Join(os.WriteFile(lock, nil, 0o600), os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	t.Setenv("XTABLES_LOCKFILE", lock)
	// As root, which can load the tables' modules.
	r.exec("sh", "-c", "iptables-legacy -t raw -A OUTPUT -p sctp && ip6tables-legacy -t raw -S")
	r.asService([]int{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW}, func() { r.fw, err = Open(r.options, abusers.forever(), gateways.forever()) })
	r.must(err)
	defer r.fw.Close()
	r.expect(dropped, abusers)
	r.expect(passed, neighbours)
	if rules := r.exec("iptables-legacy", "-t", "raw", "-S"); !strings.Contains(rules, "HV-EDGE") || !strings.Contains(rules, "sctp") {
		t.Errorf("the legacy table holds %s", rules)
	}
}
