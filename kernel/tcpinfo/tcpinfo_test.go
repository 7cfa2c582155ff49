package tcpinfo_test

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/kernel/nettest"
	"github.com/hv-edge/hv-edge/kernel/tcpinfo"
)

func TestMain(m *testing.M) { nettest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPathConditionsShow(t *testing.T) {
	const delay = 15 * time.Millisecond
	end := func(address string) nettest.End {
		return nettest.End{Namespace: nettest.TempNamespace(t), Name: "eth0", Addrs: []netip.Prefix{netip.MustParsePrefix(address)}}
	}
	near, far := end("192.0.2.1/24"), end("192.0.2.2/24")
	link, err := nettest.JoinSlow(near, far, nettest.Impairment{Delay: delay})
	must(t, err)
	defer link.Close()
	var listener net.Listener
	must(t, far.Namespace.Do(func() (err error) {
		listener, err = net.Listen("tcp", ":80")
		return err
	}))
	defer listener.Close()
	dialled, err := near.Namespace.Dialer(netip.Addr{})(t.Context(), "tcp", "192.0.2.2:80")
	must(t, err)
	conn := dialled.(*net.TCPConn)
	defer conn.Close()

	sendAndAwait := func(size int, what string, holds func(tcpinfo.Info) bool) {
		t.Helper()
		go func() { _, _ = conn.Write(make([]byte, size)) }() // the last one ends with the connection
		for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(5 * time.Millisecond) {
			info, err := tcpinfo.Read(conn)
			must(t, err)
			if holds(info) {
				return
			}
			if time.Now().After(deadline) {
				t.Fatalf("no sign of %s in %+v", what, info)
			}
		}
	}
	sendAndAwait(100, "distance", func(i tcpinfo.Info) bool {
		return i.BytesAcked > 100 && i.MinRTT >= 2*delay && i.MinRTT < 10*time.Second && i.RTT >= 2*delay && i.PeerWindow > 0
	})
	link.Set(nettest.Impairment{Loss: 1})
	sendAndAwait(100, "a dead path", func(i tcpinfo.Info) bool {
		return i.Backoffs > 0 && i.Retransmits > 0 && i.Unacked == 1 && i.SinceAck > 100*time.Millisecond
	})
	link.Set(nettest.Impairment{})
	sendAndAwait(16<<20, "a peer that does not read", func(i tcpinfo.Info) bool {
		return i.Backoffs == 0 && i.PeerWindow == 0 && i.NotSent > 0 && i.WindowLimited > 0 && i.Busy >= i.WindowLimited
	})
	must(t, conn.Close())
	if _, err := tcpinfo.Read(conn); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a closed connection: %v", err)
	}
}

func TestDecodeTakesAnyLength(t *testing.T) {
	for _, size := range []int{4, 104, 1000} {
		data := make([]byte, size)
		data[2], data[3] = 5, 6
		if got, want := tcpinfo.Decode(data), (tcpinfo.Info{Backoffs: 5, Probes: 6}); got != want {
			t.Errorf("%d bytes: %+v", size, got)
		}
	}
}
