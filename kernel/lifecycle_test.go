package kernel

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/claim"
	"github.com/hv-edge/hv-edge/kernel/internal/layer"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

func activeLayers(fw *Firewall) (active []Layer) {
	for _, s := range fw.Status() {
		if s.Active {
			active = append(active, s.Layer)
		}
	}
	return active
}

func TestKernelOutlivesTheDaemon(t *testing.T) {
	eachLayer(t, func(r *rig) {
		soon := time.Now().Add(1500 * time.Millisecond)
		r.open(slices.Concat(abusers.forever(), neighbours.until(soon))...)
		r.must(r.fw.Close())
		r.awaitChange(passed, neighbours, soon)
		r.expect(dropped, abusers)
	})
}

func TestRestartTakesTheNewState(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.open(slices.Concat(abusers.forever(), neighbours.forever())...)
		r.allow(abusers.forever())
		r.must(r.fw.Close())
		r.options.Scope.Ports, r.options.Capacity = []uint16{otherPort}, 100
		r.open(abusers.forever()...)
		r.expect(dropped, abusers, tcp(otherPort))
		r.expect(passed, abusers, tcp(guardedPort))
		r.expect(passed, neighbours, tcp(otherPort))
		r.expectNoRepair()
	})
}

// expectNoLeak has the abusers send all through disturb, and lets nothing through.
func (r *rig) expectNoLeak(disturb func()) {
	r.Helper()
	var receivers []net.PacketConn
	for _, network := range []string{"ip4:udp", "ip6:udp"} {
		r.must(r.host.Do(func() error {
			receiver, err := net.ListenPacket(network, "")
			receivers = append(receivers, receiver)
			return err
		}))
		defer receivers[len(receivers)-1].Close()
	}
	ctx, stop := context.WithTimeout(r.Context(), 3*patience)
	var sender sync.WaitGroup
	defer sender.Wait()
	defer stop()
	sender.Go(func() {
		if err := r.outside.Do(func() error { return stream(ctx) }); err != nil {
			r.Error(err)
		}
	})
	r.await("the stream to be dropped", func() bool {
		r.upkeep()
		return r.status().DroppedPackets > 100
	})
	disturb()
	for _, receiver := range receivers {
		r.must(receiver.SetReadDeadline(time.Now().Add(50 * time.Millisecond)))
		if _, from, err := receiver.ReadFrom(make([]byte, 100)); !errors.Is(err, os.ErrDeadlineExceeded) {
			r.Errorf("a packet from %v got through (%v)", from, err)
		}
	}
}

func stream(ctx context.Context) error {
	const maxPackets = 10_000_000
	for i := 0; i < maxPackets && ctx.Err() == nil; i++ {
		f := families[i%len(families)]
		if err := send(f.abuser, f.host.Addr(), unix.IPPROTO_UDP, udp(guardedPort).header); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return err
		}
	}
	return nil
}

func TestRestartLeavesNoGap(t *testing.T) {
	eachLayer(t, func(r *rig) {
		bans := append(many(5000, time.Time{}), abusers.lasting(time.Hour)...)
		r.open(bans...)
		r.expectNoLeak(func() {
			for range 3 {
				r.must(r.fw.Close())
				r.open(bans...)
			}
		})
	})
}

func TestChangeOfLayerLeavesNoGapAndNoOldBans(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.options.PinDir = nettest.TempBPF(r)
		r.open(slices.Concat(abusers.forever(), neighbours.forever())...)
		r.expectNoLeak(func() {
			r.must(r.fw.Close())
			r.options.Layers = []Layer{allLayers[(slices.Index(allLayers, r.layer())+1)%len(allLayers)]}
			r.open(abusers.forever()...)
		})
		r.expect(passed, neighbours)

		r.must(r.fw.Close())
		r.options.Layers = []Layer{}
		r.open(abusers.forever()...)
		r.expect(passed, abusers)
	})
}

func TestCleanupLeavesForeignStateAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, allLayers...)
	r.exec("nft", "table inet hv_edge_not { chain input { type filter hook input priority 0; tcp dport 25 drop; }; }")
	r.exec("ipset", "create", "hv_edge_theirs", "hash:ip")
	for _, program := range []string{"iptables", "ip6tables"} {
		r.exec(program, "-t", "raw", "-A", "PREROUTING", "-p", "tcp", "--dport", "25", "-j", "DROP")
	}
	r.must(os.Mkdir(r.options.PinDir+"/theirs", 0o700))
	snapshot := func() string {
		return r.exec("nft", "--stateless", "list ruleset") + r.exec("ipset", "save") + r.exec("find", r.options.PinDir) +
			r.exec("iptables", "-t", "raw", "-S") + r.exec("ip6tables", "-t", "raw", "-S")
	}
	before := snapshot()

	r.open(abusers.forever()...)
	if _, err := r.cleanup(); !errors.Is(err, claim.ErrTaken) {
		t.Errorf("Cleanup beside a daemon: %v", err)
	}
	r.expect(dropped, abusers)
	r.must(r.fw.Close())

	removed, err := r.cleanup()
	r.must(err)
	for _, want := range []string{r.options.PinDir, "nftables table", "iptables chain", "ip6tables chain", "ipset hv_edge_banned_v4"} {
		if !strings.Contains(strings.Join(removed, "\n"), want) {
			t.Errorf("removed %q, want %q too", removed, want)
		}
	}
	r.expect(passed, abusers)
	if after := snapshot(); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
	if removed, err := r.cleanup(); len(removed) > 0 || err != nil {
		t.Errorf("second Cleanup = %q, %v", removed, err)
	}
}

func TestOneFirewallPerNamespace(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.open(abusers.forever()...)
	if got := activeLayers(r.fw); !slices.Equal(got, []Layer{XDP, Nftables}) {
		t.Errorf("auto chose %v: %+v", got, r.fw.Status())
	}
	second, err := r.tryOpen(nil, nil)
	r.must(errors.Join(err, second.Update(neighbours.forever(), abusers)))
	expectInactive(t, second, claim.ErrTaken)
	for _, layers := range [][]Layer{{Nftables}, {}} {
		r.options.Layers = layers
		if _, err := r.tryOpen(nil, nil); errors.Is(err, claim.ErrTaken) != (len(layers) > 0) {
			t.Errorf("a second Open of %v: %v", layers, err)
		}
	}
	r.expect(dropped, abusers)
	r.expect(passed, neighbours)
}

func expectInactive(t *testing.T, fw *Firewall, why error) {
	t.Helper()
	for i, s := range fw.Status() {
		if want := (LayerStatus{Layer: allLayers[i], Detail: why.Error()}); s != want {
			t.Errorf("status = %+v, want %+v", s, want)
		}
	}
}

func TestWithoutPrivilege(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.asService(nil, func() {
		fw, err := Open(r.options, abusers.forever(), nil)
		if err != nil {
			t.Error(err)
			return
		}
		defer fw.Close()
		expectInactive(t, fw, claim.ErrUnprivileged)
		if _, err := Open(Options{Layers: []Layer{Nftables}}, nil, nil); !errors.Is(err, claim.ErrUnprivileged) {
			t.Errorf("Open of a named layer: %v", err)
		}
		if _, err := Cleanup(r.options.PinDir); !errors.Is(err, claim.ErrUnprivileged) {
			t.Errorf("Cleanup: %v", err)
		}
	})
}

func TestNetAdminAloneGivesNftables(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var err error
	r.asService([]int{unix.CAP_NET_ADMIN}, func() { r.fw, err = Open(r.options, abusers.forever(), gateways.forever()) })
	r.must(err)
	defer r.fw.Close()
	if s := r.fw.Status(); !slices.Equal(activeLayers(r.fw), []Layer{Nftables}) || !s[1].Healthy {
		t.Errorf("status = %+v", s)
	}
	r.expect(dropped, abusers)
}

func TestWorksAfterDroppingCapabilities(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.open()
		r.exec("chown", "-R", strconv.Itoa(nobody), filepath.Dir(r.options.PinDir))
		kept := []int{unix.CAP_NET_ADMIN}
		if r.layer() == Ipset {
			kept = append(kept, unix.CAP_NET_RAW)
		}
		var err error
		r.asService(kept, func() {
			r.fw.active[0].fault = errors.New("pretend damage")
			err = errors.Join(
				r.fw.Update(subnets.forever(), nil),
				r.fw.Update(strangers.forever(), nil),
				r.fw.SetAllowed(slices.Concat(neighbours.forever(), gateways.forever())),
				r.fw.modify(r.fw.check))
		})
		r.must(err)
		r.expect(dropped, slices.Concat(abusers, strangers))
		r.expect(passed, neighbours)
		if s := r.status(); !s.Healthy || s.Repairs != 1 {
			r.Errorf("status = %+v, want healthy after one repair", s)
		}
	})
}

func TestIpsetIsTheFallbackForNftables(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	missing := errors.New("no nftables here")
	offered := slices.Clone(drivers)
	offered[1].open = func(Options) (layer.Backend, error) { return nil, missing }
	r.must(r.host.Do(func() error {
		if _, err := open(offered, Options{Layers: []Layer{Nftables}}, nil, nil); !errors.Is(err, missing) {
			t.Errorf("Open of the missing layer: %v", err)
		}
		fw, err := open(offered, r.options, nil, nil)
		r.must(err)
		if s := fw.Status(); !slices.Equal(activeLayers(fw), []Layer{XDP, Ipset}) || s[1].Detail != missing.Error() {
			t.Errorf("status = %+v", s)
		}
		return fw.Close()
	}))
}

func TestPrefixesAreNormalised(t *testing.T) {
	t.Parallel()
	r := newRig(t, Nftables)
	r.open(Entry{Prefix: prefix("::ffff:198.51.100.7/123")}, Entry{Prefix: prefix("2001:db8:bad:1::7/63")})
	r.expect(dropped, neighbours)
	if err := r.update(append(strangers.forever(), Entry{}), subnets); err == nil {
		t.Error("Update took an invalid prefix")
	}
	if err := r.update(nil, []netip.Prefix{subnets[0], {}}); err == nil {
		t.Error("Update took an invalid prefix to remove")
	}
	r.expect(dropped, neighbours)
	r.expect(passed, strangers)
	r.unban(subnets)
	r.expect(passed, neighbours)
}

func TestBadOptions(t *testing.T) {
	for want, o := range map[string]Options{
		`"pf"`: {Layers: []Layer{"pf"}},
		"-1":   {Layers: []Layer{Nftables}, Capacity: -1},
	} {
		if err := o.validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: error %v does not name %s", o, err, want)
		}
	}
}
