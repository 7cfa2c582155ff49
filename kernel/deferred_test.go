package kernel

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func (r *rig) deferList(listed ...group) {
	r.options.DeferList, r.options.List = true, listOf(many(longList, time.Time{}), slices.Concat(listed...).forever())
}

func (r *rig) loading() (layers []Layer) {
	for _, s := range r.fw.Status() {
		if s.Active && !s.Healthy && strings.Contains(s.Detail, "loading the lists") {
			layers = append(layers, s.Layer)
		}
	}
	return layers
}

func (r *rig) finishLoading() {
	r.Helper()
	r.must(r.confined(func() error { r.fw.rewriteStale(); return nil }))
	r.expectNoRepair()
}

func TestALongListIsLoadedAfterTheBans(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.deferList(strangers)
		r.open(abusers.forever()...)
		if len(r.loading()) != 1 {
			r.Errorf("status = %+v", r.status())
		}
		r.ban(neighbours.forever())
		r.expect(dropped, slices.Concat(abusers, neighbours))
		r.expect(passed, strangers)
		r.unban(abusers)
		r.finishLoading()
		r.expect(dropped, slices.Concat(neighbours, strangers))
		r.expect(passed, abusers)
	})
}

func TestARestartKeepsTheListWhileItLoads(t *testing.T) {
	for name, c := range map[string]struct {
		layers, loading []Layer
		flush           bool
	}{
		"xdp":      {layers: []Layer{XDP}},
		"nftables": {layers: []Layer{Nftables}, loading: []Layer{Nftables}},
		"ipset":    {layers: []Layer{Ipset}, loading: []Layer{Ipset}},
		"both":     {layers: []Layer{XDP, Nftables}, loading: []Layer{XDP, Nftables}},
		"flushed":  {layers: []Layer{XDP, Nftables}, loading: []Layer{Nftables}, flush: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, c.layers...)
			r.options.List = listOf(strangers.forever(), neighbours.forever())
			r.open(abusers.forever()...)
			r.must(r.fw.Close())
			if c.flush {
				r.exec("nft", "flush ruleset")
			}
			r.deferList(strangers)
			r.open(abusers.forever()...)
			if got := r.loading(); !slices.Equal(got, c.loading) {
				t.Errorf("%v are loading, want %v", got, c.loading)
			}
			r.expect(dropped, slices.Concat(abusers, strangers))
			r.unban(abusers)
			r.expect(passed, abusers)
			r.finishLoading()
			r.expect(dropped, strangers)
			r.expect(passed, slices.Concat(abusers, neighbours))
		})
	}
}
