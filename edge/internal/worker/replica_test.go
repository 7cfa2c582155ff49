package worker

import (
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

var offender = netip.MustParseAddr("198.51.100.7")

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// unanswered returns a replica whose enforcer never answers, and a function that reports the offender to it.
func unanswered(t *testing.T) (r *replica, offend func(time.Time)) {
	l, host, err := limits.Profile("web")
	check(t, err)
	pair, err := ipc.Pair(unix.SOCK_SEQPACKET)
	check(t, err)
	t.Cleanup(pair[1:].Close)
	link, err := ipc.New(pair[0], trusting)
	check(t, err)
	t.Cleanup(func() { link.Close() })
	r = new(replica)
	r.open(host, link)
	return r, func(now time.Time) {
		if _, err := r.AutoBan(now, bans.Request{Source: cidr.Single(offender)}, &l); err != nil {
			t.Error(err)
		}
	}
}

func (r *replica) refuses(now time.Time) bool {
	banned, _ := r.Blocks(now, offender)
	return banned
}

func TestAnOffenderIsRefusedWithoutWaitingForASweep(t *testing.T) {
	r, offend := unanswered(t)
	r.changing.Lock()
	defer r.changing.Unlock()
	refused := make(chan bool, 1)
	go func() {
		offend(time.Now())
		refused <- r.refuses(time.Now())
	}()
	select {
	case is := <-refused:
		if !is {
			t.Error("the offender is let in")
		}
	case <-time.After(time.Minute):
		t.Fatal("it waits for the sweep")
	}
}

func TestAProvisionalBanEndsWithTheAnswerOrInTime(t *testing.T) {
	now, source := time.Now(), cidr.Single(offender)
	later := now.Add(provisionalFor / 2)
	for name, end := range map[string]func(*replica){
		"withdrawn":      func(r *replica) { r.setBans(now, []BanChange{{Prefix: source, Lifted: true}}, false) },
		"a shorter ban":  func(r *replica) { r.setBans(now, []BanChange{{Prefix: source, Expires: now.Add(time.Second)}}, false) },
		"a new enforcer": func(r *replica) { r.setBans(now, nil, true) },
		"swept":          func(r *replica) { r.sweep(now.Add(provisionalFor)); r.sweep(now.Add(2 * provisionalFor)) },
	} {
		for sweeps := range 3 {
			r, offend := unanswered(t)
			offend(now)
			for range sweeps {
				r.sweep(now)
			}
			if !r.refuses(later) {
				t.Errorf("%s, after %d sweeps: let in before that", name, sweeps)
			}
			if r.refuses(now.Add(provisionalFor)) {
				t.Errorf("%s, after %d sweeps: refused for too long", name, sweeps)
			}
			if end(r); r.refuses(later) {
				t.Errorf("%s, after %d sweeps: still refused", name, sweeps)
			}
		}
	}
}

func TestABanHoldsWhileOthersAreSetAndSwept(t *testing.T) {
	r, _ := unanswered(t)
	now, changes := time.Now(), []BanChange(nil)
	for i := range 200 {
		changes = append(changes, BanChange{Prefix: cidr.Single(netip.AddrFrom4([4]byte{198, 18, 0, byte(i)})), Expires: now.Add(time.Second)})
	}
	all := append([]BanChange{{Prefix: cidr.Single(offender)}}, changes...)
	r.setBans(now, all, true)
	var tasks sync.WaitGroup
	for _, task := range []func(){
		func() { r.setBans(now, all, true) },
		func() { r.setBans(now, changes, false) },
		func() { r.sweep(now.Add(time.Minute)) },
	} {
		tasks.Go(func() {
			for range 100 {
				if task(); !r.refuses(now) {
					t.Error("the ban was missing")
				}
			}
		})
	}
	tasks.Wait()
	if r.sweep(now.Add(time.Minute)); r.ends.Size() != 1 {
		t.Errorf("%d bans are left, want the permanent one", r.ends.Size())
	}
}
