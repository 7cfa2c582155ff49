package kernel

import (
	"errors"
	"os/exec"
	"slices"
	"testing"
	"time"
)

// BenchmarkBan times one new ban, from the call until the kernel has it,
// beside 100,000 others. The peer runs `ipset add`, as ban scripts do.
func BenchmarkBan(b *testing.B) {
	const standing = 100_000
	pool := many(2*standing, time.Now().Add(time.Hour))
	measure := func(b *testing.B, ban, lift func([]Entry) error) (err error) {
		for fresh := pool[standing:]; err == nil && b.Loop(); fresh = fresh[1:] {
			if len(fresh) == 0 {
				b.StopTimer()
				fresh = pool[standing:]
				err = lift(fresh)
				b.StartTimer()
			}
			err = errors.Join(err, ban(fresh[:1]))
		}
		return err
	}
	for _, layer := range allLayers {
		b.Run(string(layer), func(b *testing.B) {
			r := newRig(b, layer)
			r.open(pool[:standing]...)
			ban := func(bans []Entry) error { return r.fw.Update(bans, nil) }
			lift := func(bans []Entry) error {
				var lifted group
				for _, ban := range bans {
					lifted = append(lifted, ban.Prefix)
				}
				return r.fw.Update(nil, lifted)
			}
			// As in the daemon, on no fixed thread. The sockets are already in the namespace.
			r.must(measure(b, ban, lift))
		})
	}
	b.Run("ipset-command", func(b *testing.B) {
		r := newRig(b, Ipset)
		r.open(pool[:standing]...)
		ban := func(bans []Entry) error {
			set := "hv_edge_banned_v6"
			if bans[0].Prefix.Addr().Is4() {
				set = "hv_edge_banned_v4"
			}
			return exec.Command("ipset", "-exist", "add", set, bans[0].Prefix.String(), "timeout", "3600").Run()
		}
		r.must(r.host.Do(func() error { return measure(b, ban, func([]Entry) error { return nil }) }))
	})
}

// BenchmarkRewrite times the repair of a layer that holds 200,000 bans.
func BenchmarkRewrite(b *testing.B) {
	for _, layer := range allLayers {
		b.Run(string(layer), func(b *testing.B) {
			r := newRig(b, layer)
			r.open(many(200_000, time.Now().Add(time.Hour))...)
			for b.Loop() {
				r.must(r.host.Do(func() error { return r.fw.active[0].backend.Sync(r.fw.stateOf(r.fw.active[0])) }))
			}
		})
	}
}

// BenchmarkFlushedRuleset times how long banned packets pass after `nft flush ruleset`.
// Each flush follows a check closely, which is the worst moment.
func BenchmarkFlushedRuleset(b *testing.B) {
	for _, layer := range []Layer{Nftables, Ipset} {
		b.Run(string(layer), func(b *testing.B) {
			r := newRig(b, layer)
			r.open(append(many(1000, time.Time{}), abusers.forever()...)...)
			r.run()
			for b.Loop() {
				repairs := r.status().Repairs
				r.exec("nft", "flush ruleset")
				r.await("the repair", func() bool { return r.status().Repairs > repairs && r.all(dropped, abusers) })
			}
		})
	}
}

// BenchmarkBanDuringRepair bans an address every millisecond while a layer with a million
// listed entries is repaired. It reports the median and the longest time that a ban took.
func BenchmarkBanDuringRepair(b *testing.B) {
	const listed = 1_000_000
	pool := many(listed+100_000, time.Time{})
	list := listOf(pool[:listed])
	for _, layer := range allLayers {
		b.Run(string(layer), func(b *testing.B) {
			r := newRig(b, layer)
			r.options.List = list
			r.open()
			r.run()
			var waits []time.Duration
			for b.Loop() {
				repairs := r.status().Repairs
				r.wreck()
				for r.status().Repairs == repairs {
					start := time.Now()
					r.ban(pool[listed+len(waits)%100_000:][:1])
					waits = append(waits, time.Since(start))
					time.Sleep(time.Millisecond)
				}
			}
			slices.Sort(waits)
			b.ReportMetric(waits[len(waits)/2].Seconds()*1000, "ms-median")
			b.ReportMetric(waits[len(waits)-1].Seconds()*1000, "ms-longest")
		})
	}
}
