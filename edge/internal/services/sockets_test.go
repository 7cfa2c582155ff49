package services

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/kernel"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// rig allows two sockets to a source and three to a subnet, and tracks two sources.
type rig struct {
	*testing.T
	*sockets
	table *bans.Table
	// A socket's peer is the one that the tens of its cookie name. The first two share a subnet.
	peers []string
}

func inBothFamilies(t *testing.T, test func(r *rig)) {
	for name, peers := range map[string][]string{
		"ipv4": {"198.51.100.1", "198.51.100.2", "203.0.113.1"},
		"ipv6": {"2001:db8:1:1::1", "2001:db8:1:2::1", "2001:db8:2::1"},
	} {
		t.Run(name, func(t *testing.T) {
			l, host := limits.Strict()
			l.ConnectionsPerSource, l.ConnectionsPerSubnet, host.Sources = 2, 3, 2
			table := bans.NewTable(host, nil)
			g := guard.New(guard.Config{Limits: limits.NewLive(host, l, nil), Bans: table, Allow: new(bans.AllowList), Start: now})
			s := newSockets(g, events.NewJournal(now, host), "ssh", "ssh")
			s.welcome = func(netip.Addr) bool { return false }
			test(&rig{t, s, table, peers})
		})
	}
}

func (r *rig) open(cookies ...uint64) (open []kernel.Socket) {
	for _, cookie := range cookies {
		open = append(open, kernel.Socket{Cookie: cookie, Remote: netip.AddrPortFrom(netip.MustParseAddr(r.peers[cookie/10]), uint16(cookie))})
	}
	return open
}

func (r *rig) destroys(open []kernel.Socket, want ...uint64) {
	r.Helper()
	var got []uint64
	err := r.review(now, open, func(doomed []kernel.Socket) error {
		for _, s := range doomed {
			got = append(got, s.Cookie)
		}
		return nil
	})
	if err != nil || !slices.Equal(got, want) {
		r.Fatalf("destroyed %v with error %v, want %v", got, err, want)
	}
}

func (r *rig) ban(peer int) {
	addr := netip.MustParseAddr(r.peers[peer])
	if _, _, err := r.table.Add(now, []bans.Ban{{Prefix: netip.PrefixFrom(addr, addr.BitLen())}}); err != nil {
		r.Fatal(err)
	}
}

func TestNewcomersOverACapGoAndTheClosedMakeRoom(t *testing.T) {
	inBothFamilies(t, func(r *rig) {
		r.destroys(r.open(1, 2))
		r.destroys(r.open(3, 1, 2, 11, 12), 3, 12)
		r.destroys(r.open(4, 2, 11))
		r.destroys(nil)
		if open, destroyed := r.Len(), r.journal.Totals.Destroyed.Load(); open != 0 || destroyed != 2 || r.guard.Explain(now, netip.MustParseAddr(r.peers[0])).SubnetConnections != 0 {
			r.Errorf("%d open and %d destroyed", open, destroyed)
		}
	})
}

func TestABanTakesEverySocketOfItsSource(t *testing.T) {
	inBothFamilies(t, func(r *rig) {
		r.destroys(r.open(1, 2, 11))
		r.ban(0)
		r.destroys(r.open(1, 2, 3, 11, 12), 1, 2, 3)
	})
}

func TestWhatObservingSparedGoesWhenItEnds(t *testing.T) {
	inBothFamilies(t, func(r *rig) {
		r.guard.SetMode(guard.Observe)
		r.ban(1)
		open := r.open(1, 2, 3, 11)
		r.destroys(open)
		r.destroys(open)
		if reports, counts := r.Reports(netip.Addr.IsValid), r.guard.Usage().Verdicts; len(reports) != 4 || counts[guard.AddressFull] != 1 || counts[guard.Banned] != 1 {
			r.Errorf("%d reports, verdicts %v", len(reports), counts)
		}
		r.guard.SetMode(guard.Normal)
		r.destroys(open, 3, 11)
	})
}

func TestOurOwnFullTableCutsNoOne(t *testing.T) {
	inBothFamilies(t, func(r *rig) {
		r.destroys(r.open(1, 11, 21))
		if r.guard.Usage().Verdicts[guard.TableFull] == 0 {
			r.Error("the table was not full")
		}
	})
}

func TestASocketThatSurvivesIsTriedAgainAndCountedOnce(t *testing.T) {
	inBothFamilies(t, func(r *rig) {
		open := r.open(1, 2, 3)
		if err := r.review(now, open, func([]kernel.Socket) error { return errors.ErrUnsupported }); !errors.Is(err, errors.ErrUnsupported) {
			r.Errorf("got %v", err)
		}
		r.destroys(open, 3)
		if destroyed := r.journal.Totals.Destroyed.Load(); destroyed != 1 {
			r.Errorf("%d destroyed", destroyed)
		}
	})
}
