package kernel

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/nettest"
)

// packet is what follows the IP header.
type packet struct {
	name     string
	protocol int
	header   []byte
}

func withPort(name string, protocol int, port uint16) packet {
	header := make([]byte, 20)
	binary.BigEndian.PutUint16(header, 40000)
	binary.BigEndian.PutUint16(header[2:], port)
	header[12] = 5 << 4 // TCP's data offset
	return packet{fmt.Sprintf("%s to port %d", name, port), protocol, header}
}

func tcp(port uint16) packet { return withPort("TCP", unix.IPPROTO_TCP, port) }
func udp(port uint16) packet { return withPort("UDP", unix.IPPROTO_UDP, port) }

func icmp(protocol int, kind, code byte) packet {
	return packet{fmt.Sprintf("ICMP type %d code %d", kind, code), protocol, append([]byte{kind, code}, make([]byte, 30)...)}
}

func (p packet) fragmented() packet {
	return packet{"fragmented " + p.name, p.protocol, append(p.header, make([]byte, 3000)...)}
}

// reply is what comes back when the host itself sends p.
func (p packet) reply() packet {
	return packet{"a reply to " + p.name, p.protocol, slices.Concat(p.header[2:4], p.header[:2], p.header[4:])}
}

// send sends from any source address. The caller is in the sending namespace.
func send(from, to netip.Addr, protocol int, payload []byte) error {
	domain, level, anySource := unix.AF_INET6, unix.SOL_IPV6, unix.IPV6_TRANSPARENT
	sockaddr := func(a netip.Addr) unix.Sockaddr { return &unix.SockaddrInet6{Addr: a.As16()} }
	if from.Is4() {
		domain, level, anySource = unix.AF_INET, unix.SOL_IP, unix.IP_TRANSPARENT
		sockaddr = func(a netip.Addr) unix.Sockaddr { return &unix.SockaddrInet4{Addr: a.As4()} }
	}
	fd, err := unix.Socket(domain, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := errors.Join(unix.SetsockoptInt(fd, level, anySource, 1), unix.Bind(fd, sockaddr(from))); err != nil {
		return err
	}
	return unix.Sendto(fd, payload, 0, sockaddr(to))
}

// onOneCPU keeps the packets that f sends in order. The caller's thread is locked.
func onOneCPU(f func() error) error {
	var all, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &all); err != nil {
		return err
	}
	for cpu := 0; one.Count() == 0; cpu++ {
		if all.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	if err := unix.SchedSetaffinity(0, &one); err != nil {
		return err
	}
	return errors.Join(f(), unix.SchedSetaffinity(0, &all))
}

// arrives reports whether a packet is delivered. The allowed gateway sends a
// second one behind it, so that a drop is known without waiting for a timeout.
func (r *rig) arrives(from netip.Addr, p packet, at *nettest.Namespace, to netip.Addr) bool {
	r.Helper()
	var receiver *net.IPConn
	r.must(at.Do(func() (err error) {
		receiver, err = net.ListenIP(fmt.Sprintf("ip:%d", p.protocol), &net.IPAddr{IP: to.AsSlice()})
		return err
	}))
	defer receiver.Close()
	probe, chaser := []byte(rand.Text()), []byte(rand.Text())
	r.must(r.outside.Do(func() error {
		return onOneCPU(func() error {
			return errors.Join(
				send(from, to, p.protocol, slices.Concat(p.header, probe)),
				send(familyOf(from).gateway.Addr(), to, p.protocol, slices.Concat(p.header, chaser)))
		})
	}))
	r.must(receiver.SetReadDeadline(time.Now().Add(patience)))
	for buffer := make([]byte, 4096); ; {
		n, _, err := receiver.ReadFrom(buffer)
		if err != nil {
			r.Fatalf("the gateway's %s never reached %v: %v", p.name, to, err)
		}
		if passed := bytes.HasSuffix(buffer[:n], probe); passed || bytes.HasSuffix(buffer[:n], chaser) {
			return passed
		}
	}
}

func (r *rig) passes(from netip.Addr, p packet) bool {
	r.Helper()
	return r.arrives(from, p, r.host, familyOf(from).host.Addr())
}

type fate bool

const (
	passed  fate = true
	dropped fate = false
)

func (f fate) String() string { return map[fate]string{passed: "passed", dropped: "dropped"}[f] }

// expect checks the fate of packets, by default TCP and UDP to the guarded port.
func (r *rig) expect(want fate, sources group, packets ...packet) {
	r.Helper()
	if packets == nil {
		packets = []packet{tcp(guardedPort), udp(guardedPort)}
	}
	for _, source := range sources {
		for _, p := range packets {
			if got := fate(r.passes(source.Addr(), p)); got != want {
				r.Errorf("%s from %v was %v", p.name, source.Addr(), got)
			}
		}
	}
}

func (r *rig) all(want fate, sources group) bool {
	r.Helper()
	for _, source := range sources {
		if fate(r.passes(source.Addr(), udp(guardedPort))) != want {
			return false
		}
	}
	return true
}

// awaitChange waits for the sources to meet a fate, which none may before its time.
func (r *rig) awaitChange(want fate, sources group, notBefore time.Time) {
	r.Helper()
	const clockGrain = 20 * time.Millisecond
	r.await(fmt.Sprintf("%v to be %v", sources, want), func() bool {
		unchanged := r.all(!want, sources)
		if early := time.Until(notBefore); !unchanged && early > clockGrain {
			r.Fatalf("%v were %v %v early", sources, want, early)
		}
		return r.all(want, sources)
	})
}
