package rank

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const ms = time.Millisecond

func peerAt(subnet, host int) Peer {
	address := netip.AddrFrom4([4]byte{10, byte(subnet >> 8), byte(subnet), byte(host)})
	return Peer{ID: wire.Sum(address.AsSlice()), Address: netip.AddrPortFrom(address, 443)}
}

func transfer(size int, took time.Duration) Transfer {
	now := time.Now()
	return Transfer{Began: now, Sent: now, First: now, Ended: now.Add(took), Received: size}
}

func TestVerdicts(t *testing.T) {
	for echo, want := range map[Echo]Verdict{
		{KernelRTT: 10 * ms, Idle: 12 * ms}:               Clean,
		{KernelRTT: 10 * ms, Idle: 250 * ms}:              Clean,
		{KernelRTT: 10 * ms, Idle: 270 * ms}:              Holding,
		{KernelRTT: 10 * ms, Idle: 900 * ms, Lossy: true}: Lossy,
		{KernelRTT: 300 * ms, Idle: 1100 * ms}:            Far,
		{KernelRTT: 300 * ms, Idle: 1300 * ms}:            Holding,
		{RTT: 5 * time.Second, Idle: 5 * time.Second}:     Unknown,
	} {
		if got := verdictOn(echo); got != want {
			t.Errorf("%+v: got %v, want %v", echo, got, want)
		}
	}
}

func TestCommonSize(t *testing.T) {
	for want, advertised := range map[int][]int{77: nil, 9000: {10, 9000}, 5010: {10, 5000, 5010}, 5020: {5000, 5020, 1 << 24}} {
		if got := CommonSize(advertised, 77); got != want {
			t.Errorf("%v: got %d, want %d", advertised, got, want)
		}
	}
}

func TestSamplesThatProveNothing(t *testing.T) {
	for name, c := range map[string]struct {
		alter   func(*Transfer)
		demoted bool
	}{
		"plain":          {func(*Transfer) {}, true},
		"we stood still": {func(t *Transfer) { t.Stalled = true }, false},
		"loss":           {func(t *Transfer) { t.Lossy = true }, false},
		"cold":           {func(t *Transfer) { t.First = t.Ended }, false},
	} {
		b, p, slow := New(Settings{}), peerAt(1, 1), transfer(1000, 5*time.Second)
		c.alter(&slow)
		for i := range byte(3) {
			b.Record(p, wire.Hash{i}, slow, Delivered)
		}
		if b.Demoted(p.ID) != c.demoted {
			t.Errorf("%s: demoted is not %v", name, c.demoted)
		}
	}
}

func TestImpossibleBurstIsIgnored(t *testing.T) {
	for span, confidence := range map[time.Duration]float64{ms: 0, time.Second: 1} {
		b, p, fast := New(Settings{}), peerAt(1, 1), transfer(1<<20, time.Second)
		fast.KernelRTT, fast.Carried, fast.Burst = 100*ms, 1<<20, Burst{Bytes: 1 << 20, Span: span}
		if b.Record(p, wire.Hash{}, fast, Delivered); b.peers[p.ID].Burst.Confidence != confidence {
			t.Errorf("a burst of %v gave %+v", span, b.peers[p.ID].Burst)
		}
	}
}

func TestBandHasACeiling(t *testing.T) {
	b := New(Settings{})
	for subnet := range 50 {
		b.Record(peerAt(subnet, 1), wire.Hash{}, transfer(1000, 14*time.Second), Delivered)
	}
	if band := b.band(peerAt(99, 1), classOf(1000, assumedRTT, false), 100*ms); band != 700*ms {
		t.Errorf("got %v", band)
	}
}

func TestChurnReplacesTheWorstAcrossSubnets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Settings{})
		var peers []Peer
		for i := range 20 {
			peers = append(peers, peerAt(i, 1))
			b.Record(peers[i], wire.Hash{}, transfer(1000, time.Duration(10+i)*ms), Delivered)
		}
		for i := range 200 {
			peers = append(peers, peerAt(66, i))
		}
		peers = append(peers, peerAt(70, 1), peerAt(71, 1), peerAt(72, 1))
		drawn := func(after time.Duration) map[netip.Prefix]int {
			time.Sleep(after)
			b.Churn(func() []Peer { return append([]Peer{}, peers...) })
			subnets := map[netip.Prefix]int{}
			for _, p := range peers {
				if b.Tier(p.ID, 0) < 0 {
					subnets[p.subnet()]++
				}
			}
			return subnets
		}
		if len(drawn(0))+len(drawn(59*time.Minute)) > 0 {
			t.Error("churned early")
		}
		if got := drawn(time.Minute); len(got) != 4 || got[peerAt(66, 0).subnet()] != 1 {
			t.Errorf("drew %v", got)
		}
		for i, p := range peers[:20] {
			if b.peers[p.ID].Preferred != (i < 16) {
				t.Errorf("peer %d: %+v", i, b.peers[p.ID])
			}
		}
		if b.Record(peers[0], wire.Hash{}, Transfer{}, Broken); b.peers[peers[0].ID].Preferred {
			t.Error("a broken peer is still preferred")
		}
	})
}

func TestAFullBookIsBoundedAndFitsItsFile(t *testing.T) {
	b, dir, busy := New(Settings{Tuning: Tuning{Persistence: 3}}), t.TempDir(), peerAt(0, 0)
	for i := range 300 {
		b.Heard(busy, Echo{RTT: 3 * time.Second})
		b.Record(busy, wire.Sum([]byte{byte(i)}), transfer(1000, 14*time.Second), TimedOut)
	}
	full := *b.peers[busy.ID]
	if text, _ := json.Marshal(full); len(text) > 1200 {
		t.Errorf("one history takes %d bytes", len(text))
	}
	for i := range MaxPeers + 50 {
		b.Record(peerAt(i, 1), wire.Hash{}, transfer(1000, ms), Delivered)
		full.Seen = time.Now()
		*b.peers[peerAt(i, 1).ID] = full
	}
	again := New(Settings{})
	nodetest.Must(t, b.Sync(dir))
	nodetest.Must(t, again.Sync(dir))
	if subnets := len(*again.residuals[classOf(1000, assumedRTT, false)]); len(again.peers) != MaxPeers || subnets != maxSubnets {
		t.Errorf("%d peers, %d subnets", len(again.peers), subnets)
	}
}

func TestNewerFileIsRefused(t *testing.T) {
	dir := t.TempDir()
	nodetest.Must(t, os.WriteFile(filepath.Join(dir, "ranks"), []byte("hv-edge ranks 2\n{}"), 0o600))
	if err := New(Settings{}).Sync(dir); err == nil || !strings.Contains(err.Error(), "newer") {
		t.Errorf("got %v", err)
	}
}
