package worker

import (
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/gaissmai/bart"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func TestABanHoldsWhileOthersAreSetAndSwept(t *testing.T) {
	now, offender := time.Now(), netip.MustParseAddr("198.51.100.7")
	changes := []BanChange{{Prefix: cidr.Single(offender)}}
	for i := range 200 {
		changes = append(changes, BanChange{Prefix: cidr.Single(netip.AddrFrom4([4]byte{198, 18, 0, byte(i)})), Expires: now.Add(time.Second)})
	}
	r := replica{Table: bans.NewTable(limits.Host{}, nil), ends: new(bart.Table[time.Time])}
	r.setBans(now, changes, true)
	var tasks sync.WaitGroup
	for _, task := range []func(){
		func() { r.setBans(now, changes, true) },
		func() { r.setBans(now, changes[1:], false) },
		func() { r.sweep(now.Add(time.Minute)) },
		func() {
			if banned, _ := r.Blocks(now, offender); !banned {
				t.Error("the ban was missing")
			}
		},
	} {
		tasks.Go(func() {
			for range 100 {
				task()
			}
		})
	}
	tasks.Wait()
	if r.sweep(now.Add(time.Minute)); r.ends.Size() != 1 {
		t.Errorf("%d bans are left, want the permanent one", r.ends.Size())
	}
}
