package kernel

import (
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

type fixedList map[netip.Prefix]time.Time

func listOf(entries ...[]Entry) fixedList {
	list := fixedList{}
	for _, e := range slices.Concat(entries...) {
		list[e.Prefix] = e.Expires
	}
	return list
}

func (l fixedList) All() iter.Seq2[netip.Prefix, time.Time] { return maps.All(l) }

func (l fixedList) Expiry(p netip.Prefix) (time.Time, bool) {
	expires, found := l[p]
	return expires, found
}

// paused is a real backend that, at one of its yields, calls during without the lock, in another goroutine.
type paused struct {
	layer.Backend
	fw     *Firewall
	yields int
	during func()
}

func (p *paused) Sync(state layer.State) error {
	if state.Meanwhile != nil {
		yield := state.Meanwhile.Yield
		state.Meanwhile.Yield = func() {
			if p.yields--; p.yields == 0 {
				p.fw.mu.Unlock()
				defer p.fw.mu.Lock()
				// This thread may have too few capabilities for the rig.
				var other sync.WaitGroup
				other.Go(p.during)
				other.Wait()
			} else {
				yield()
			}
		}
	}
	return p.Backend.Sync(state)
}

// longTable is five batches, which XDP reads three times and ipset eight.
const longTable = 4500

// rewriteWith does what Run would, and calls during at one yield of the rewrite.
func (r *rig) rewriteWith(yield int, during func()) {
	r.Helper()
	l := r.fw.active[0]
	p := &paused{l.backend, r.fw, yield, during}
	l.backend = p
	r.must(r.confined(func() error { r.fw.rewriteStale(); return nil }))
	if l.backend = p.Backend; p.yields > 0 {
		r.Fatalf("the rewrite yielded only %d times", yield-p.yields)
	}
}

func (r *rig) wreck() {
	r.Helper()
	r.exec("sh", "-c", map[Layer]string{
		XDP: `rm -r "$0"/netns-*`, Nftables: "nft flush ruleset", Ipset: "iptables -t raw -F && ip6tables -t raw -F && ipset destroy",
	}[r.layer()], r.options.PinDir)
}

func TestRepairHoldsNoWriteBack(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.options.List = listOf(many(longTable, time.Time{}), strangers.forever())
		r.open()
		for round, yield := range map[Layer][]int{XDP: {1, 8, 14}, Nftables: {1, 4}, Ipset: {1, 8, 28}}[r.layer()] {
			r.allow(nil)
			r.unban(abusers)
			r.wreck()
			r.ban(neighbours.forever()) // the first to meet the damage
			r.expect(dropped, neighbours)
			r.fw.active[0].nextCheck = time.Time{}
			r.upkeep()
			expectWrites := func() {
				r.expect(dropped, abusers[:1])
				r.expect(passed, slices.Concat(neighbours, abusers[1:]))
			}
			r.rewriteWith(yield, func() {
				if s := r.status(); s.Healthy || !strings.Contains(s.Detail, "being rewritten") {
					r.Errorf("status during the rewrite = %+v", s)
				}
				r.ban(abusers.forever())
				r.unban(neighbours)
				r.allow(abusers[1:].forever())
				expectWrites()
			})
			expectWrites()
			r.expect(dropped, strangers)
			r.fw.active[0].nextCheck = time.Time{}
			r.upkeep()
			if s, held := r.status(), len(r.held()); !s.Healthy || s.Repairs != uint64(round+1) || held != longTable+4 {
				r.Errorf("after round %d, %d entries and status %+v", round, held, s)
			}
		}
	})
}

func TestDamageDuringARewrite(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.options.List = listOf(many(longTable, time.Time{}), strangers.forever())
		r.open()
		r.wreck()
		r.upkeep()
		r.rewriteWith(3, func() {
			r.wreck()
			r.ban(abusers.forever())
			r.expect(dropped, abusers)
		})
		r.run()
		r.await("the repair", func() bool { return r.status().Healthy })
		r.expect(dropped, slices.Concat(abusers, strangers))
	})
}

func TestRestoringKeepsWhatSurvives(t *testing.T) {
	t.Parallel()
	r := newRig(t, Nftables)
	r.options.List = listOf(many(longTable, time.Time{}), strangers.forever())
	r.open()
	r.exec("nft", "flush table inet hv_edge") // the rules, and not the sets
	r.upkeep()
	r.expect(dropped, strangers)
	r.rewriteWith(2, func() { r.expect(dropped, strangers) })
}

func TestSetListFinishesARepair(t *testing.T) {
	t.Parallel()
	r := newRig(t, Nftables)
	r.open(abusers.forever()...)
	r.wreck()
	r.must(r.confined(func() error { return r.fw.SetList(listOf(many(longTable, time.Time{}), strangers.forever())) }))
	r.expect(dropped, slices.Concat(abusers, strangers))
	if s := r.status(); !s.Healthy || s.Repairs != 1 {
		t.Errorf("status = %+v", s)
	}
}
