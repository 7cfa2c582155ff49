package e2e

import (
	"context"
	wire "encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel/nettest"
	"github.com/hv-edge/hv-edge/node/client"
)

func TestHTTP3SharesSlotsScoreAndBansWithTCP(t *testing.T) {
	beforeSite(t, "[limits]\nconnections_per_source = 2\nscore_drain = 0\nlenient = false").inBothFamilies(func(s familyRig) {
		v, neighbour := s.at(1, 1), s.browser(s.at(1, 2), 3)
		overTCP, overQUIC := s.browser(v, 2), s.browser(v, 3)
		if announced := overTCP.gets(http.StatusOK, "/").header.Get("Alt-Svc"); !strings.HasPrefix(announced, `h3=":443"`) {
			s.Errorf("Alt-Svc: %s", announced)
		}
		if p := overQUIC.gets(http.StatusOK, "/"); p.major != 3 || p.text != v.Addr.String() {
			s.Errorf("%+v", p)
		}
		for _, major := range []int{1, 3} {
			if _, err := s.browser(v, major).fetch("/"); err == nil {
				s.Errorf("a third connection was served over HTTP/%d", major)
			}
		}

		overTCP.gets(http.StatusOK, "/?verdict=bad")
		overQUIC.gets(http.StatusOK, "/?verdict=bad")
		open, err := overQUIC.client.Get(overQUIC.base + "/endless")
		check(s.T, err)
		defer open.Body.Close()
		_, _ = overQUIC.fetch("/?verdict=bad") // The ban may overtake the answer.
		if _, err := io.ReadAll(open.Body); err == nil || errors.Is(err, context.DeadlineExceeded) || !s.why(v).Banned {
			s.Errorf("the open request ended with %v", err)
		}
		s.dropped(v)
		if answers := s.versionsOffered(v, 5, false); answers != 0 {
			s.Errorf("%d datagrams of a banned source were answered", answers)
		}
		neighbour.gets(http.StatusOK, "/")
	})
}

func TestOurClientReachesTheNodeOverHTTP3(t *testing.T) {
	started(t, "").inBothFamilies(func(s familyRig) {
		v := s.at(1, 1)
		udp := s.socketOf(v)
		c, err := client.New(client.Config{
			HTTP3: true, ListenPacket: func() (net.PacketConn, error) { return udp, nil },
			Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported },
		})
		check(s.T, err)
		defer c.Close()
		if pong, err := c.Ping(s.Context(), v.Target); err != nil || pong.Protocol != "HTTP/3.0" {
			s.Errorf("%+v, %v", pong, err)
		}
	})
}

func TestAnHonestTransferOverHTTP3IsNotThrottled(t *testing.T) {
	const size = 100_000_000
	if testing.Short() {
		t.Skip("moves 400 MB")
	}
	r := beforeSite(t, "")
	r.inEachFamily(func(s familyRig) {
		b := s.browser(s.at(1, 1), 3)
		b.gets(http.StatusOK, "/")
		start := time.Now()
		up, err := b.client.Post(b.base+"/upload", "", io.LimitReader(zeros{}, size))
		check(t, err)
		defer up.Body.Close()
		received, err := io.ReadAll(up.Body)
		check(t, err)
		down, err := b.client.Get(fmt.Sprint(b.base, "/download/", size))
		check(t, err)
		defer down.Body.Close()
		if n, err := io.Copy(io.Discard, down.Body); n != size || string(received) != fmt.Sprint(size) {
			t.Errorf("sent %s, fetched %d: %v", received, n, err)
		}
		t.Logf("there and back in %v", time.Since(start))
	})
	if dropped := r.total("over_budget_datagrams"); dropped != 0 {
		t.Errorf("%d datagrams were dropped", dropped)
	}
}

// initialPacket looks like the start of a handshake, until it is decrypted.
func initialPacket(version quic.Version, id int) []byte {
	const size = 1200
	packet := wire.BigEndian.AppendUint32([]byte{0xc0}, uint32(version))
	packet = append(wire.BigEndian.AppendUint64(append(packet, 8), uint64(id)), 0, 0)
	packet = wire.BigEndian.AppendUint16(packet, 0x4000|uint16(size-len(packet)-2))
	return append(packet, make([]byte, size-len(packet))...)
}

func (r *rig) forger() *nettest.Forger {
	f, err := nettest.NewForger(nettest.End{Namespace: r.lab.World, Name: "eth0"}, nettest.End{Namespace: r.lab.Host, Name: "eth0"})
	check(r.T, err)
	r.Cleanup(func() { f.Close() })
	return f
}

// versionsOffered sends datagrams of an unknown version, which QUIC answers if it sees them, and counts the answers.
func (s familyRig) versionsOffered(v *lab.Visitor, count int, fragmented bool) (answers int) {
	udp, forger := s.socketOf(v), s.forger()
	for i := range count {
		packets := [][]byte{nettest.UDP(udp.LocalAddr().(*net.UDPAddr).AddrPort(), v.Target, initialPacket(0x1a2a3a4a, i))}
		if fragmented {
			packets = nettest.Fragments(packets[0], 400, uint16(i))
		}
		check(s.T, forger.Send(packets...))
		if i%4 == 0 {
			time.Sleep(time.Millisecond)
		}
	}
	for ; ; answers++ {
		check(s.T, udp.SetReadDeadline(time.Now().Add(time.Second)))
		if _, err := udp.Read(make([]byte, 1)); err != nil {
			return answers
		}
	}
}

// withAndWithoutXDP runs a test against the budgets in the kernel, and against those in the daemon.
func withAndWithoutXDP(t *testing.T, settings string, test func(r *rig)) {
	for _, backend := range []string{"xdp", "nftables"} {
		t.Run(backend, func(t *testing.T) { test(beforeSite(t, fmt.Sprintf("backend = %q\n", backend)+settings)) })
	}
}

func TestFragmentsDoNotDodgeTheBudget(t *testing.T) {
	const budget, sent = 10, 400
	withAndWithoutXDP(t, fmt.Sprint("[host]\ndatagrams = ", budget), func(r *rig) {
		r.inEachFamily(func(s familyRig) {
			before, start := r.total("over_budget_datagrams"), time.Now()
			answers := s.versionsOffered(s.at(1, 1), sent, true)
			dropped, most := r.total("over_budget_datagrams")-before, budget*(2+int(time.Since(start).Seconds()))
			if answers == 0 || answers > most || dropped < sent/2 {
				r.Errorf("of %d, %d were answered and %d dropped; at most %d may pass", sent, answers, dropped, most)
			}
		})
	})
}

func (r *rig) residentBytes() int {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", r.WorkerPID()))
	check(r.T, err)
	var total, resident int
	_, err = fmt.Sscan(string(text), &total, &resident)
	check(r.T, err)
	return resident * os.Getpagesize()
}

// forgeWhile sends a datagram from each of count senders, with some handshakes and
// SYNs among them, and meanwhile calls honest again and again.
func (s familyRig) forgeWhile(target netip.AddrPort, count int, sender func(i int) netip.AddrPort, honest func()) {
	forger, done := s.forger(), make(chan struct{})
	var flooding sync.WaitGroup
	defer flooding.Wait()
	flooding.Go(func() {
		defer close(done)
		for i := range count {
			packets := [][]byte{nettest.UDP(sender(i), target, []byte{0x40})}
			if i%100 == 0 {
				packets = [][]byte{nettest.UDP(sender(i), target, initialPacket(quic.Version1, i)), nettest.SYN(sender(i), target)}
			}
			if err := forger.Send(packets...); err != nil {
				s.Error(err)
				return
			}
		}
	})
	for {
		honest()
		select {
		case <-done:
			return
		case <-time.After(200 * time.Millisecond):
		}
	}
}

func (s familyRig) stranger(i int) netip.AddrPort {
	if s.ipv6 {
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0xf0, byte(i >> 16), byte(i >> 8), byte(i), 15: 1}), 4000)
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), 4000)
}

// The default overfills every table, in XDP too.
var forgedSources = flag.Int("forged-sources", 200_000, "sources in each forged flood")

func TestAKnownClientWorksThroughForgedFloods(t *testing.T) {
	// An address and a time for each of a million sources would take more.
	const mostGrowth = 48 << 20
	sources := *forgedSources
	if testing.Short() {
		t.Skip("sends floods")
	}
	withAndWithoutXDP(t, "[limits]\nhandshake_timeout = \"1m\"", func(r *rig) {
		before := r.residentBytes()
		r.inEachFamily(func(s familyRig) {
			v := s.at(1, 1)
			open := s.browser(v, 3)
			for range 3 {
				open.gets(http.StatusOK, "/")
			}
			anew := func(major int) {
				b := s.browser(v, major)
				b.gets(http.StatusOK, "/")
				b.close()
			}
			dropped := r.total("over_budget_datagrams")
			s.forgeWhile(v.Target, sources, s.stranger, func() { open.gets(http.StatusOK, "/"); anew(3); anew(1) })
			byStrangers := r.total("over_budget_datagrams") - dropped

			// These ports are below those that the client's own sockets get.
			itself := func(i int) netip.AddrPort { return netip.AddrPortFrom(v.Addr, uint16(1024+i%30_000)) }
			s.forgeWhile(v.Target, sources/20, itself, func() { open.gets(http.StatusOK, "/download/500000"); anew(1) })
			inItsName := r.total("over_budget_datagrams") - dropped - byStrangers
			if s.unscored(v); byStrangers < uint64(sources/10) || inItsName < uint64(sources/200) {
				r.Errorf("only %d and %d datagrams were dropped", byStrangers, inItsName)
			}
			r.Logf("dropped %d from strangers, and %d in the client's name", byStrangers, inItsName)
		})
		status, growth := query[control.Status](r, "status"), r.residentBytes()-before
		if status.Counters["bans"].Total+status.Counters["offences"].Total != 0 || status.Tables["sources"].Used != 2 || status.Counters["quic_retries"].Total == 0 {
			r.Errorf("%+v\n%+v", status.Counters, status.Tables)
		}
		if r.Logf("memory grew by %d MiB", growth>>20); growth > mostGrowth {
			r.Fail()
		}
	})
}
