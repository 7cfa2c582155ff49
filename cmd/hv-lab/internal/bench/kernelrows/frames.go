package kernelrows

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/quic-go/quic-go"

	"github.com/hv-edge/hv-edge/bpf/bpftest"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

const (
	framesPerRun = 500_000
	senderPort   = 40000
	// All rounds of a QUIC flow, with their warming up, fit its budget for one second.
	datagramsPerRun, datagramRounds = 20_000, 7
)

// traffic is one comparison between XDP programs.
type traffic struct {
	title string
	bpftest.Flood
	verdict  uint32
	target   float64
	headline string
	rounds   int
}

func measureXDP(ctx context.Context, m *bench.Suite) error {
	for _, f := range []family{ipv4, ipv6} {
		for _, bans := range []int{100_000, million} {
			err := withDaemon(m.Binary, f, bans, func(l *lab.Lab, daemon *filter) error {
				peer, err := loadXDPFilter(f, bans)
				if err != nil {
					return err
				}
				defer peer.close()
				compare := func(t traffic) error {
					t.title = fmt.Sprintf("XDP, %s %s bans: %s", humanize.Comma(int64(bans)), f.name, t.title)
					return t.compare(ctx, m, daemon, peer)
				}
				if err := compare(randomSources(f, bans)); err != nil || bans == million {
					return err
				}
				return singleSources(ctx, l, f, bans, compare)
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func randomSources(f family, bans int) traffic {
	t := traffic{title: "drop, random sources", verdict: bpftest.Drop, target: 2}
	t.Flood = bpftest.Flood{Frame: frame(nettest.SYN(f.ends(0))), Count: uint32(bans), Frames: framesPerRun}
	if f == ipv4 && bans == million {
		t.target, t.headline = 3, "XDP drop, a million bans"
	}
	return t
}

func singleSources(ctx context.Context, l *lab.Lab, f family, bans int, compare func(traffic) error) error {
	from := func(source int, packet []byte, frames int) bpftest.Flood {
		return bpftest.Flood{Frame: frame(packet), First: uint32(source), Count: 1, Frames: frames}
	}
	banned, honest := bans/2, bans
	const segmentLength, flagsAt, ack = 20, 13, 0x10
	segment := nettest.SYN(f.ends(honest))
	segment[len(segment)-segmentLength+flagsAt] = ack // no XDP program here reads the checksum
	err := errors.Join(
		compare(traffic{title: "drop, one source", Flood: from(banned, nettest.SYN(f.ends(banned)), framesPerRun), verdict: bpftest.Drop, target: 1}),
		compare(traffic{title: "pass, an established TCP flow", Flood: from(honest, segment, framesPerRun), verdict: bpftest.Pass, target: 1}),
	)
	if err != nil {
		return err
	}
	client, server := f.ends(honest)
	return withQUIC(ctx, l, client, server, func() error {
		datagrams := from(honest, nettest.UDP(client, server, make([]byte, 32)), datagramsPerRun)
		return compare(traffic{title: "pass, an established QUIC flow", Flood: datagrams, verdict: bpftest.Pass, target: 1, rounds: datagramRounds})
	})
}

func (f family) ends(source int) (from, to netip.AddrPort) {
	return netip.AddrPortFrom(f.source(source), senderPort), netip.AddrPortFrom(f.host, lab.Port)
}

func frame(packet []byte) []byte {
	ethertype := map[byte][]byte{4: {0x08, 0x00}, 6: {0x86, 0xdd}}[packet[0]>>4]
	return slices.Concat([]byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2}, ethertype, packet)
}

// withQUIC holds a real connection open, for which the daemon gives the flow its own budget.
func withQUIC(ctx context.Context, l *lab.Lab, client, server netip.AddrPort, do func() error) error {
	if _, err := l.Visitor(client.Addr()); err != nil {
		return err
	}
	var socket *net.UDPConn
	err := l.World.Do(func() (err error) {
		socket, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(client))
		return err
	})
	if err != nil {
		return err
	}
	defer socket.Close()
	conn, err := quic.Dial(ctx, socket, net.UDPAddrFromAddrPort(server), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h3"}}, nil)
	if err != nil {
		return err
	}
	// The server opens its control stream once it has accepted the connection.
	if _, err = conn.AcceptUniStream(ctx); err == nil {
		err = do()
	}
	return errors.Join(err, conn.CloseWithError(0, ""))
}

func (t traffic) compare(ctx context.Context, m *bench.Suite, filters ...*filter) error {
	baseline, err := loadBaseline(t.verdict)
	if err != nil {
		return err
	}
	defer baseline.close()
	comparison := bench.Comparison{
		Title: t.title, Rounds: t.rounds,
		Measures: []bench.Measure{{Unit: "ns a frame", Targets: map[string]float64{xdpFilter: t.target}, Headline: t.headline}},
	}
	for _, f := range append(filters, baseline) {
		comparison.Subjects = append(comparison.Subjects, bench.Subject{Name: f.name, Run: func(context.Context) ([]float64, error) {
			if _, err := t.send(f, t.Frames/4); err != nil { // warms the caches
				return nil, err
			}
			each, err := t.send(f, t.Frames)
			return []float64{float64(each.Nanoseconds())}, err
		}})
	}
	return m.Compare(ctx, comparison)
}

// send checks, by the program's own count, that every frame got the right verdict.
func (t traffic) send(f *filter, frames int) (time.Duration, error) {
	var counted uint64
	var countErr error
	recount := func() (more uint64) {
		if f.count == nil {
			return uint64(frames)
		}
		before := counted
		counted, countErr = f.count(t.verdict)
		return counted - before
	}
	flood := t.Flood
	flood.Frames, flood.Seed, flood.Restarting = frames, rand.Uint64(), func() { recount() }
	recount()
	verdict, each, err := flood.Run(f.program, f.frags)
	right := recount()
	if err = errors.Join(err, countErr); err == nil && (verdict != t.verdict || right < uint64(frames)) {
		err = fmt.Errorf("%d of %d frames got verdict %d, and the last got %d", right, frames, t.verdict, verdict)
	}
	return each, err
}
