package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

// BenchmarkTenThousandConnections times "conns --json", and reports what the daemon costs while they all idle.
func BenchmarkTenThousandConnections(b *testing.B) {
	b.Run("served", func(b *testing.B) {
		benchmarkIdle(b, "", func(v *lab.Visitor) (net.Conn, error) {
			conn, err := v.Connect(b.Context())
			if err != nil {
				return nil, err
			}
			session := tls.Client(conn, &tls.Config{InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519}})
			return conn, session.Handshake()
		})
	})
	b.Run("watched", func(b *testing.B) {
		benchmarkIdle(b, "[watch]\nports = [2222]", func(v *lab.Visitor) (net.Conn, error) {
			return v.Dial(b.Context(), "tcp", netip.AddrPortFrom(v.Target.Addr(), watchedPort).String())
		})
	})
}

func benchmarkIdle(b *testing.B, settings string, connect func(*lab.Visitor) (net.Conn, error)) {
	const sources, each, idle = 200, 50, 10 * time.Second
	must := func(err error) {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
	}
	nettest.Require(b)
	path, err := binary()
	must(err)
	l, err := lab.New(path)
	must(err)
	defer func() { must(l.Close()) }()
	server, err := listenOnWatchedPort(l)
	must(err)
	defer server.Close()
	// Its connections stay in the accept queue, where they cost this process no descriptors.
	must(l.Host.Sysctl("core/somaxconn", fmt.Sprint(sources*each)))
	raw, err := server.SyscallConn()
	must(err)
	must(raw.Control(func(fd uintptr) { must(syscall.Listen(int(fd), sources*each)) }))
	a, err := l.Install(public + "[limits]\nidle_timeout = \"1h\"\ntighten = false\n[host]\nreserve = 0\n" + settings)
	must(err)
	must(a.Start())
	for source := range sources {
		v, err := l.Visitor(familyRig{ipv6: source%2 == 1}.addr(source, 1))
		must(err)
		for range each {
			conn, err := connect(v)
			must(err)
			defer conn.Close()
		}
	}

	time.Sleep(time.Second)
	before, _, errBefore := usageOf(a.PID())
	time.Sleep(idle)
	after, resident, err := usageOf(a.PID())
	must(errors.Join(errBefore, err))
	for b.Loop() {
		output, err := a.Run("conns", "--json")
		if must(err); strings.Count(output, `"remote"`) != sources*each {
			b.Fatalf("%d connections listed", strings.Count(output, `"remote"`))
		}
	}
	b.ReportMetric(100*(after-before).Seconds()/idle.Seconds(), "%core-idle")
	b.ReportMetric(float64(resident>>20), "MiB-resident")
}

func usageOf(pid int) (cpu time.Duration, bytes uint64, err error) {
	cpu, err = bench.CPUTime(pid)
	bytes, failure := bench.Memory(pid)
	return cpu, bytes, errors.Join(err, failure)
}
