package xdp

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

func (l *lab) cleanup() (removed []string) {
	l.t.Helper()
	l.do(func() (err error) {
		removed, err = Cleanup(l.pinDir)
		return err
	})
	return removed
}

func TestPinsOutliveTheBackendUntilCleanup(t *testing.T) {
	l, neighbour := newLab(t), newLab(t)
	neighbour.pinDir = l.pinDir
	must(t, errors.Join(l.start(everywhere).Close(), neighbour.start(everywhere).Close()))
	l.expectDropping(0, true)

	if removed := l.cleanup(); len(removed) != 2 {
		t.Errorf("removed %v, want a link and the maps", removed)
	}
	l.expectDropping(0, false)
	neighbour.expectDropping(0, true)
	if removed := l.cleanup(); len(removed) != 0 {
		t.Errorf("a second Cleanup removed %v", removed)
	}
	neighbour.cleanup()
	l.expectNoPins()
}

func TestRestartsLetNothingThrough(t *testing.T) {
	l := newLab(t)
	m := l.start(everywhere)
	l.expectDropping(0, true)

	abuser := l.dial(addr("10.0.0.2"), addr("10.0.0.1"))
	var stop atomic.Bool
	var flood sync.WaitGroup
	stopFlood := func() {
		stop.Store(true)
		flood.Wait()
	}
	defer stopFlood()
	flood.Go(func() {
		for sent := 0; sent < 10_000_000 && !stop.Load(); sent++ {
			_, _ = abuser.Write([]byte("flood")) // a full queue is no matter
		}
	})

	dropped := uint64(1) // at least, by now
	for round := range 6 {
		must(t, m.Close())
		if round == 3 { // as if the pins were an older version's
			must(t, os.Rename(filepath.Join(m.pins.path, "maps-v1"), filepath.Join(m.pins.path, "maps-v0")))
			dropped = 0
		}
		next := state
		next.Scope.WholeHost = round%2 == 0
		m = l.open(Options{PinDir: l.pinDir, Addrs: everywhere, Capacity: 100 << round})
		l.do(func() error { return errors.Join(m.Sync(next), m.Check()) })
		stats, err := m.Stats()
		must(t, err)
		if stats.DroppedPackets < dropped {
			t.Errorf("round %d: the counter went from %d to %d", round, dropped, stats.DroppedPackets)
		}
		dropped = stats.DroppedPackets
	}
	stopFlood()

	must(t, l.listener.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	if _, sender, err := l.listener.ReadFromUDP(make([]byte, 16)); err == nil {
		t.Errorf("a packet from %v got through", sender)
	}
	if _, err := os.Stat(filepath.Join(m.pins.path, "maps-v0")); err == nil {
		t.Error("the older maps are still pinned")
	}
	must(t, m.Delete([]netip.Prefix{state.Bans[0].Prefix, state.Bans[2].Prefix}))
	l.expectDropping(0, false) // so it is the last program that runs
}

func TestNewerLayoutIsRefusedAndKeepsRunning(t *testing.T) {
	l := newLab(t)
	m := l.start(everywhere)
	must(t, errors.Join(m.Close(), os.Rename(filepath.Join(m.pins.path, "maps-v1"), filepath.Join(m.pins.path, "maps-v99"))))
	_, err := l.tryOpen(Options{PinDir: l.pinDir, Addrs: everywhere})
	expectError(t, err, "layout 99")
	l.expectDropping(0, true)
	l.cleanup()
	l.expectNoPins()
}

func TestRestartLeavesInterfacesNoLongerGuarded(t *testing.T) {
	l := newLab(t)
	l.plug(1)
	must(t, l.start(everywhere).Close())
	l.start([]netip.Addr{addr("fd00:1:0:1::1")})
	l.expectDropping(0, false)
	l.expectDropping(1, true)
}

func TestWritesWaitForSync(t *testing.T) {
	l := newLab(t)
	m := l.open(Options{PinDir: l.pinDir, Addrs: everywhere})
	for _, err := range []error{m.Put(state.Bans), m.Delete(nil), m.SetAllowed(nil), m.Check()} {
		if !errors.Is(err, errNotSynced) {
			t.Errorf("before Sync: %v", err)
		}
	}
}

func TestFullTableStillGoesIntoForce(t *testing.T) {
	l := newLab(t)
	m := l.open(Options{PinDir: l.pinDir, Addrs: everywhere, Capacity: 3})
	for _, err := range []error{l.server.Do(func() error { return m.Sync(state) }), m.Put(state.Bans)} {
		if !errors.Is(err, layer.ErrFull) {
			t.Errorf("four bans in three places: %v", err)
		}
	}
	must(t, m.Check())
	l.expectDropping(0, true)
}

func TestRunsUnpinnedWithoutBPFFS(t *testing.T) {
	l := newLab(t)
	l.pinDir = filepath.Join(t.TempDir(), "hv-edge")
	m := l.start(everywhere)
	l.expectDetail(m, "eth0 (native); not pinned", l.pinDir+" is not on a BPF file system")
	l.expectDropping(0, true)
	must(t, m.Close())
	l.expectDropping(0, false)
	l.cleanup()
	l.expectNoPins()
}

func TestNetAdminIsEnoughAfterStartUp(t *testing.T) {
	l := newLab(t)
	for range 2 { // a first start, then a restart
		var m *Backend
		must(t, l.holding([]int{unix.CAP_NET_ADMIN, unix.CAP_BPF, unix.CAP_PERFMON}, func() (err error) {
			if m, err = Open(Options{PinDir: l.pinDir, Addrs: everywhere}); err != nil {
				return err
			}
			return m.Sync(layer.State{})
		}))
		l.plug(1)
		wide := []layer.Entry{{Prefix: prefix("172.16.0.0/12")}}
		must(t, l.holding([]int{unix.CAP_NET_ADMIN}, func() error {
			must(t, m.Check())
			must(t, errors.Join(m.Sync(state), m.Put(wide), m.SetAllowed(wide), m.Check()))
			bans := 0
			if err := m.Filter.Bans(func(netip.Prefix, time.Time) { bans++ }); err != nil || bans != len(state.Bans)+1 {
				t.Errorf("bans = %v, %v", bans, err)
			}
			l.expectDetail(m, "eth0 (native), eth1 (native)")
			return m.Delete([]netip.Prefix{wide[0].Prefix})
		}))
		l.expectDropping(1, true)
		l.unplug("eth1")
		must(t, l.holding([]int{unix.CAP_NET_ADMIN}, func() error { return errors.Join(m.Sync(state), m.Check(), m.Close()) }))
	}
	must(t, l.holding([]int{unix.CAP_NET_ADMIN}, func() error {
		_, err := Cleanup(l.pinDir)
		return err
	}))
	l.expectNoPins()
}

func TestMissingCapabilityIsNamed(t *testing.T) {
	l := newLab(t)
	for _, held := range [][]int{nil, {unix.CAP_NET_ADMIN}, {unix.CAP_NET_ADMIN, unix.CAP_BPF}, {unix.CAP_BPF, unix.CAP_PERFMON}} {
		err := l.holding(held, func() error {
			_, err := Open(Options{PinDir: l.pinDir, Addrs: everywhere})
			return err
		})
		expectError(t, err, "needs CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN")
		if !errors.Is(err, os.ErrPermission) || strings.Contains(err.Error(), "MEMLOCK") {
			t.Errorf("holding %v: %v", held, err)
		}
		l.expectNoPins()
	}
}
