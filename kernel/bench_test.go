package kernel

import (
	"os/exec"
	"testing"
	"time"
)

// BenchmarkBan times one new ban, from the call until the kernel has it,
// beside 100,000 others. The peer runs `ipset add`, as ban scripts do.
func BenchmarkBan(b *testing.B) {
	const standing = 100_000
	pool := many(2*standing, time.Now().Add(time.Hour))
	measure := func(b *testing.B, r *rig, ban, lift func([]Entry) error) {
		r.must(r.host.Do(func() error {
			for fresh := pool[standing:]; b.Loop(); fresh = fresh[1:] {
				if len(fresh) == 0 {
					b.StopTimer()
					fresh = pool[standing:]
					r.must(lift(fresh))
					b.StartTimer()
				}
				if err := ban(fresh[:1]); err != nil {
					return err
				}
			}
			return nil
		}))
	}
	for _, layer := range allLayers {
		b.Run(string(layer), func(b *testing.B) {
			r := newRig(b, layer)
			r.open(pool[:standing]...)
			measure(b, r, func(bans []Entry) error { return r.fw.Update(bans, nil) }, func(bans []Entry) error {
				var lifted group
				for _, ban := range bans {
					lifted = append(lifted, ban.Prefix)
				}
				return r.fw.Update(nil, lifted)
			})
		})
	}
	b.Run("ipset-command", func(b *testing.B) {
		r := newRig(b, Ipset)
		r.open(pool[:standing]...)
		measure(b, r, func(bans []Entry) error {
			set := "hv_edge_banned_v6"
			if bans[0].Prefix.Addr().Is4() {
				set = "hv_edge_banned_v4"
			}
			return exec.Command("ipset", "-exist", "add", set, bans[0].Prefix.String(), "timeout", "3600").Run()
		}, func([]Entry) error { return nil })
	})
}

// BenchmarkRewrite times the repair of a layer that holds 200,000 bans.
func BenchmarkRewrite(b *testing.B) {
	for _, layer := range allLayers {
		b.Run(string(layer), func(b *testing.B) {
			r := newRig(b, layer)
			r.open(many(200_000, time.Now().Add(time.Hour))...)
			for b.Loop() {
				r.must(r.host.Do(func() error { return r.fw.active[0].mirror.Sync(r.fw.table.state(time.Now())) }))
			}
		})
	}
}
