package kernel

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"
)

// A layer that applies every change must end up with the table's bans, and the
// table with the caller's, however often it was full on the way.
func TestTableAgainstAModel(t *testing.T) {
	const capacity = 8
	random := rand.New(rand.NewPCG(1, 2))
	pool := many(2*capacity, time.Time{})
	table := newTable(Scope{}, capacity)
	wanted, layer := map[netip.Prefix]time.Time{}, map[netip.Prefix]time.Time{}
	apply := func(c change) {
		for _, p := range c.remove {
			delete(layer, p)
		}
		for _, e := range c.put {
			layer[e.Prefix] = e.Expires
		}
	}
	now := time.Unix(1e9, 0)
	for step := range 5000 {
		remove := []netip.Prefix{pool[random.IntN(len(pool))].Prefix}
		delete(wanted, remove[0])
		var put []Entry
		for range random.IntN(5) {
			e := pool[random.IntN(len(pool))]
			if random.IntN(4) > 0 {
				e.Expires = now.Add(time.Duration(random.IntN(20)-2) * time.Second)
			}
			put, wanted[e.Prefix] = append(put, e), e.Expires
		}
		c, _ := table.update(put, remove, now)
		apply(c)

		now = now.Add(time.Second)
		table.sweep(now)
		apply(table.admitWaiting())
		for _, m := range []map[netip.Prefix]time.Time{wanted, layer} {
			maps.DeleteFunc(m, func(_ netip.Prefix, expires time.Time) bool { return expired(expires, now) })
		}
		known := maps.Clone(table.bans)
		maps.Copy(known, table.waiting)
		if !maps.Equal(layer, table.bans) || !maps.Equal(known, wanted) || len(layer) != min(len(wanted), capacity) {
			t.Fatalf("step %d:\nwanted %v\nlayer %v\nbans %v\nwaiting %v", step, wanted, layer, table.bans, table.waiting)
		}
	}
}

func TestLongestAllowanceCounts(t *testing.T) {
	now := time.Now()
	for _, c := range [][3]time.Time{
		{{}, now.Add(time.Hour), {}},
		{now.Add(time.Hour), {}, {}},
		{now.Add(time.Hour), now.Add(-time.Hour), now.Add(time.Hour)},
	} {
		table := newTable(Scope{}, 1)
		table.setAllowed([]Entry{{Prefix: abusers[0], Expires: c[0]}, {Prefix: abusers[0], Expires: c[1]}})
		if len(table.allowed) != 1 || !table.allowed[0].Expires.Equal(c[2]) {
			t.Errorf("%v and %v gave %v", c[0], c[1], table.allowed)
		}
	}
}
