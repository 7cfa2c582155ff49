package listener

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/ipv4"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
)

var visitor = netip.MustParseAddr("198.51.100.1")

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newListener(now time.Time, change func(*limits.Host)) *Listener {
	l, host := limits.Strict()
	change(&host)
	live := limits.NewLive(host, l, nil)
	g := guard.New(guard.Config{Limits: live, Bans: bans.NewTable(host, nil), Allow: new(bans.AllowList), Start: now})
	return New(Config{Limits: live, Guard: g, Journal: events.NewJournal(now, host)})
}

// silentPeer is a link and a session whose client never sends its greeting.
type silentPeer struct {
	since  time.Time
	sample path.Sample
}

func (silentPeer) Disconnect(bool)                 {}
func (silentPeer) Probe(bool)                      {}
func (p silentPeer) Sample() path.Sample           { return p.sample }
func (silentPeer) Requests() []Request             { return nil }
func (silentPeer) IdleFor(time.Time) time.Duration { return 0 }
func (silentPeer) State() (string, string)         { return "test", "waiting" }

func (p silentPeer) AppendWaits(waits []Wait) []Wait {
	return append(waits, Wait{Rule: "no greeting", Since: p.since, Limit: 8 * time.Second, Head: true})
}

func TestWhoIsBlamedForATimeout(t *testing.T) {
	for name, c := range map[string]struct {
		sample         path.Sample
		pause          time.Duration
		scored, waived uint64
	}{
		"the client":    {scored: 1},
		"a lossy path":  {sample: path.Sample{Lossy: true}, waived: 1},
		"our own pause": {pause: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			start := time.Now()
			l := newListener(start, func(*limits.Host) {})
			client, _ := l.Admit(start, &Service{Name: "test"}, visitor, guard.Direct)
			peer, w := silentPeer{start, c.sample}, &watchdog{guard: l.Guard}
			conn := &Conn{Client: client, Link: peer, Session: peer}
			conn.Track(start)
			l.watchRound(w, start)
			var open time.Duration
			for !conn.Ended() && open < time.Hour {
				open += watchEvery
				l.watchRound(w, start.Add(c.pause+open))
			}
			totals := &l.Journal.Totals
			if open.Round(time.Second) != 8*time.Second || totals.Offences.Load() != c.scored || totals.Waived.Load() != c.waived {
				t.Errorf("open for %v, with %d offences and %d waived", open, totals.Offences.Load(), totals.Waived.Load())
			}
		})
	}
}

func TestABatchKeepsOnlyWhatPassed(t *testing.T) {
	l := newListener(time.Now(), func(h *limits.Host) { h.Datagrams = 1 })
	udp, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	defer udp.Close()
	for _, from := range []string{"127.0.1.1", "127.0.1.1", "127.0.1.22", "127.0.1.22", "127.0.1.133"} {
		sender, err := net.DialUDP("udp4", &net.UDPAddr{IP: net.ParseIP(from)}, udp.LocalAddr().(*net.UDPAddr))
		check(t, err)
		_, err = sender.Write([]byte(from))
		check(t, errors.Join(err, sender.Close()))
	}
	check(t, udp.SetReadDeadline(time.Now().Add(10*time.Second)))
	conn, batch := newBudgetedUDP(udp, guard.NewDatagrams(l.Guard)), make([]ipv4.Message, 8)
	for i := range batch {
		batch[i].Buffers = [][]byte{make([]byte, 100)}
	}
	var got []string
	for len(got) < 3 {
		n, err := conn.ReadBatch(batch, 0)
		check(t, err)
		for _, m := range batch[:n] {
			got = append(got, Endpoint(m.Addr).Addr().String()+" "+string(m.Buffers[0][:m.N]))
		}
	}
	if want := []string{"127.0.1.1 127.0.1.1", "127.0.1.22 127.0.1.22", "127.0.1.133 127.0.1.133"}; !slices.Equal(got, want) {
		t.Errorf("%q", got)
	}
}
