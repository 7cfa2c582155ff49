package simtest

import (
	"cmp"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/agent"
	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/member"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var readersOnly = Options{Config: member.Config{NoRepair: true}}

// command reads as a new process does, with nothing but its folder to remember by.
func (w *world) command(dir string, l bucket.Location) []wire.Hash {
	seed := w.hosts[len(w.hosts)-1].Target.Address
	reader, err := agent.New(agent.Config{Network: "dev", Dir: dir, Transport: w.net.From(netip.AddrPort{}), Bootstrap: []netip.AddrPort{seed}})
	nodetest.Must(w, err)
	defer func() { nodetest.Must(w, reader.Close()) }()
	return w.read(reader, l)
}

// load is how a bucket's reads were shared.
type load struct {
	keepers, busiest float64 // the shares of reads that reached any keeper, and the busiest host
	caches           int
}

// demand has the readers take turns at that rate, and measures the load.
func (w *world) demand(p published, read func(turn int) []wire.Hash, perMinute int, lasting time.Duration) (result load) {
	var mu sync.Mutex
	asked, totals := map[netip.AddrPort]bool{}, map[netip.AddrPort]int{}
	w.net.Watch(func(_, to netip.AddrPort, request []byte, _ *server.Outcome) {
		if rpc.Kind(request[2]) == rpc.GetPostBundle && strings.Contains(expand(request), p.location.ID.String()) {
			mu.Lock()
			defer mu.Unlock()
			asked[to] = true
		}
	})
	defer w.net.Watch(nil)
	keepers, reads := w.keepers(p.location), perMinute*int(lasting/time.Minute)
	for turn := range reads {
		if !slices.Contains(read(turn), p.id) {
			w.Fatal("a reader misses the post")
		}
		mu.Lock()
		if slices.ContainsFunc(keepers, func(h host) bool { return asked[h.Target.Address] }) {
			result.keepers += 1 / float64(reads)
		}
		for address := range asked {
			totals[address]++
			result.busiest = max(result.busiest, float64(totals[address])/float64(reads))
		}
		clear(asked)
		mu.Unlock()
		time.Sleep(time.Minute / time.Duration(perMinute))
	}
	result.caches, _ = w.caches(p.location, keepers)
	return result
}

// commands returns a way to read by that many users in turn.
func (w *world) commands(users int, l bucket.Location) func(int) []wire.Hash {
	root := w.TempDir()
	return func(turn int) []wire.Hash { return w.command(filepath.Join(root, fmt.Sprint(turn%users)), l) }
}

func TestCommandsSpreadAPopularBucket(t *testing.T) {
	simulate(t, 14, readersOnly, func(w *world) {
		tag, l := w.tag(w.untied)
		p, read := w.post(w.anyClient(), tag)[1], w.commands(4, l)
		w.demand(p, read, 120, time.Minute)
		if got := w.demand(p, read, 120, time.Minute); got.busiest > 1.0/3 {
			w.Errorf("under heavy demand: %+v", got)
		}
	})
}

func TestFirstTimeReadersSpreadAPopularBucket(t *testing.T) {
	simulate(t, 14, readersOnly, func(w *world) {
		tag, l := w.tag(w.untied)
		p, read := w.post(w.anyClient(), tag)[1], func(int) []wire.Hash { return w.command("", l) }
		w.demand(p, read, 120, time.Minute)
		got := w.demand(p, read, 120, time.Minute)
		if w.Logf("first-time readers: %+v", got); got.busiest > 1.0/3 {
			w.Error("one host serves too many")
		}
	})
}

func TestReadersAloneHealAPopularBucket(t *testing.T) {
	for name, lose := range map[string]func(*world, []host){
		"two keepers leave": func(w *world, keepers []host) { w.kill(keepers[:2]...) },
		"two keepers lose their disks": func(w *world, keepers []host) {
			w.kill(keepers[:2]...)
			for _, h := range keepers[:2] {
				h.Options.Dir = ""
				w.hosts = slices.Insert(w.hosts, 0, w.net.Start(h.Options))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			if name != "two keepers leave" {
				needLong(t)
			}
			simulate(t, 10, readersOnly, func(w *world) {
				tag, l := w.tag(w.untied)
				seed := w.hosts[slices.IndexFunc(w.hosts, func(h host) bool { return !slices.Contains(w.keepers(l), h) })]
				// Overflow seals it, so its cached copies last for as long as they are read.
				var p published
				for author, i := w.anyClient(), 0; i <= store.OverflowPosts; i++ {
					p = w.post(author, tag)[1]
				}
				readers := make([]*agent.Agent, 20)
				for i := range readers {
					readers[i] = w.client(seed)
				}
				read := func(turn int) []wire.Hash { return w.read(readers[turn%len(readers)], l) }
				if warm := w.demand(p, read, 30, 2*time.Minute); warm.caches == 0 {
					w.Fatal("no cache holds the bucket")
				}
				lose(w, w.keepers(l))
				w.demand(p, read, 20, 9*time.Minute)
				w.equal("keepers with the post", len(w.holders(w.keepers(l), p)), copies)
			})
		})
	}
}

func TestAMissingParentHidesNoChildAndIsReported(t *testing.T) {
	simulate(t, 12, readersOnly, func(w *world) {
		tag, month, finer := w.busy()
		w.kill(w.keepers(month)...)
		read := func() (posts int, failure error) {
			for _, err := range w.anyClient().Read(w.Context(), month.Type, month.Base, time.UnixMilli(int64(month.Start))) {
				if failure = cmp.Or(failure, err); err == nil {
					posts++
				}
			}
			return posts, failure
		}
		if posts, err := read(); posts != len(finer) || err == nil || !strings.Contains(err.Error(), "servers that keep the bucket") {
			w.Errorf("at once: %d of %d posts, and %v", posts, len(finer), err)
		}
		time.Sleep(20 * time.Minute)
		if posts, err := read(); posts != len(finer) || err != nil {
			w.Errorf("with new keepers: %d of %d posts, and %v", posts, len(finer), err)
		}
		w.equal("copies of a new post in the month", len(w.holders(w.hosts, published{w.post(w.anyClient(), tag)[1].id, month})), copies)
		if posts, err := read(); posts != len(finer)+1 || err != nil {
			w.Errorf("after a new post: %d of %d posts, and %v", posts, len(finer)+1, err)
		}
	})
}
