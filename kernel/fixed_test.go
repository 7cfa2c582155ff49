package kernel

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// Each test starts with a long list in nftables' fixed set, which holds the strangers' IPv4 address.
func eachFixedSet(t *testing.T, test func(r *rig, filler []Entry)) {
	for _, how := range []string{"opened", "imported", "resumed"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			r, filler := newRig(t, Nftables), many(2*longList, time.Time{})
			list := listOf(filler, strangers.forever())
			if how != "imported" {
				r.options.List = list
			}
			r.open()
			switch how {
			case "imported":
				r.setList(list)
			case "resumed":
				r.must(r.fw.Close())
				r.options.DeferList = true
				r.open()
			}
			r.exec("nft", "get element inet hv_edge banned_v4_32_fixed_g1 { "+strangers[0].Addr().String()+" }")
			r.expect(dropped, strangers)
			r.expect(passed, abusers)
			test(r, filler)
		})
	}
}

func (r *rig) setList(list List) {
	r.Helper()
	r.must(r.confined(func() error { return r.fw.SetList(list) }))
}

func TestAnAddressLeavesTheFixedSet(t *testing.T) {
	eachFixedSet(t, func(r *rig, filler []Entry) {
		r.ban(slices.Concat(strangers, abusers).lasting(time.Hour))
		r.unban(slices.Concat(strangers, abusers))
		r.expect(dropped, strangers)
		r.expect(passed, abusers)
		r.setList(listOf(filler, neighbours.forever()))
		r.expect(dropped, neighbours)
		r.expect(passed, strangers)
		r.expectNoRepair()
	})
}

func TestAnAddressOfTheFixedSetCanBeGivenAnEnd(t *testing.T) {
	eachFixedSet(t, func(r *rig, filler []Entry) {
		r.setList(listOf(filler, strangers.lasting(time.Hour)))
		r.expect(dropped, strangers)
		held := r.exec("sh", "-c", `for set in $(nft -t list sets | awk '/set banned_v4_32/ {print $2}'); do
			nft get element inet hv_edge $set "{ $0 }" 2>/dev/null; done; true`, strangers[0].Addr().String())
		if strings.Count(held, "elements") != 1 || !strings.Contains(held, "expires") {
			r.Errorf("nftables holds:\n%s", held)
		}
		r.expectNoRepair()
	})
}

func TestTheFixedSetIsRepaired(t *testing.T) {
	eachFixedSet(t, func(r *rig, _ []Entry) {
		r.exec("nft", "flush ruleset")
		r.ban(abusers.forever())
		r.expect(dropped, abusers)
		r.must(r.confined(func() error { r.fw.rewriteStale(); return nil }))
		r.expect(dropped, slices.Concat(abusers, strangers))
	})
}
