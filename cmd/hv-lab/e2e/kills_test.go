package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel/nettest"
	"github.com/hv-edge/hv-edge/node/client"
)

var kills = flag.Int("kills", 3, "times that each daemon is killed under load")

func post(ctx context.Context, v *lab.Visitor) (client.Receipt, error) {
	c, err := v.Client()
	if err != nil {
		return client.Receipt{}, err
	}
	defer c.Close()
	return c.Post(ctx, "still here")
}

// serves looks for each post in its author's timeline.
func (r *rig) serves(v *lab.Visitor, posts ...client.Receipt) {
	r.Helper()
	c, err := v.Client()
	check(r.T, err)
	defer c.Close()
	for _, sent := range posts {
		timeline, err := client.ParseTimeline(sent.Author)
		check(r.T, err)
		found := false
		for p, err := range c.Read(r.Context(), timeline, time.Now().Add(-time.Hour)) {
			check(r.T, err)
			found = found || p.ID == sent.ID
		}
		if !found {
			r.Fatalf("post %s was lost", sent.ID)
		}
	}
}

// repeatedly calls do, with a pause, until the returned function is called or the test ends.
func (r *rig) repeatedly(pause time.Duration, do func(ctx context.Context, i int)) (stop func()) {
	return familyRig{rig: r}.misbehave(func(ctx context.Context) {
		for i := 0; ctx.Err() == nil; i++ {
			do(ctx, i)
			time.Sleep(pause)
		}
	})
}

// acknowledged is what the daemon has said yes to. It is safe for concurrent use.
type acknowledged[T any] struct {
	mu    sync.Mutex
	items []T
}

func (a *acknowledged[T]) add(items ...T) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.items = append(a.items, items...)
}

func (a *acknowledged[T]) all() []T {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.items
}

// numbered gives as many addresses as a test needs, in alternate families.
func numbered(i int) netip.Addr {
	if i%2 == 0 {
		return netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
	}
	return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0xf0, byte(i >> 16), byte(i >> 8), byte(i), 15: 1})
}

// Each layer stands alone, so that none covers for another's gap.
func TestKillsUnderLoadLoseNothingAndLetNothingThrough(t *testing.T) {
	if testing.Short() {
		t.Skip("runs no code under the race detector")
	}
	for layer, programs := range map[string][]string{"xdp": nil, "nftables": nil, "ipset": {"iptables", "ip6tables"}} {
		t.Run(layer, func(t *testing.T) {
			r := started(t, fmt.Sprintf("backend = %q\n[lists]\nallow = '198.51.100.10'\n", layer)+watchSettings, programs...)
			author := r.visitor("198.51.100.10")
			var banned acknowledged[netip.Addr]
			var posts acknowledged[client.Receipt]
			stopBanning := r.repeatedly(20*time.Millisecond, func(_ context.Context, i int) {
				first, second := numbered(2*i), numbered(2*i+1)
				if _, err := r.Appliance.Run("ban", first.String(), second.String()); err == nil {
					banned.add(first, second)
				}
			})
			stopPosting := r.repeatedly(20*time.Millisecond, func(ctx context.Context, _ int) {
				ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
				defer cancel()
				if receipt, err := post(ctx, author); err == nil {
					posts.add(receipt)
				}
			})
			stopProbing := r.probe(&banned)

			random := rand.New(rand.NewPCG(1, 2))
			for range *kills {
				hadBans, hadPosts := len(banned.all()), len(posts.all())
				r.eventually("both loads get through", func() bool { return len(banned.all()) > hadBans && len(posts.all()) > hadPosts })
				time.Sleep(time.Duration(random.Int64N(int64(100 * time.Millisecond))))
				r.Kill()
				began := time.Now()
				check(t, r.Start())
				// Starting is when the kernel is rewritten, so one start is cut short too.
				startUp := time.Since(began)
				r.Kill()
				check(t, r.Launch())
				time.Sleep(time.Duration(random.Int64N(int64(startUp))))
				r.Kill()
				check(t, r.Start())
				r.holdsBans(banned.all())
			}
			stopBanning()
			stopPosting()
			sent := stopProbing()
			r.serves(author, posts.all()...)
			if status := r.report(); !status.Healthy || status.Layers[slices.IndexFunc(status.Layers, func(l control.Layer) bool { return l.Active })].Name != layer {
				t.Errorf("status: %+v", status)
			}
			t.Logf("%d bans and %d posts acknowledged, %d banned packets sent", len(banned.all()), len(posts.all()), sent)
		})
	}
}

func (r *rig) holdsBans(addrs []netip.Addr) {
	r.Helper()
	held := map[netip.Addr]bool{}
	for _, b := range query[[]control.Ban](r, "bans --origin manual") {
		held[b.Prefix.Addr()] = true
	}
	if i := slices.IndexFunc(addrs, func(addr netip.Addr) bool { return !held[addr] }); i >= 0 {
		r.Fatalf("the ban on %v was lost", addrs[i])
	}
}

// probe sends datagrams from banned addresses to a server on watchedPort, and fails
// the test if one arrives. Innocent ones go the same way, to show that they would.
func (r *rig) probe(banned *acknowledged[netip.Addr]) (stop func() (sent int)) {
	innocent := []netip.Addr{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("2001:db8:600d::1")}
	var server *net.UDPConn
	check(r.T, r.lab.Host.Do(func() (err error) {
		server, err = net.ListenUDP("udp", &net.UDPAddr{Port: watchedPort})
		return err
	}))
	var arrived [2]atomic.Int64
	stopReading := familyRig{rig: r}.misbehave(func(ctx context.Context) {
		context.AfterFunc(ctx, func() { server.Close() })
		for {
			_, from, err := server.ReadFromUDPAddrPort(make([]byte, 1))
			i := slices.Index(innocent, from.Addr().Unmap())
			if err == nil && i < 0 {
				r.Errorf("a packet of the banned %v got through", from.Addr())
			}
			if err != nil || i < 0 {
				return
			}
			arrived[i].Add(1)
		}
	})
	forger, sent := r.forger(), 0
	send := func(from netip.Addr) error {
		to := lab.Host4
		if from.Is6() {
			to = lab.Host6
		}
		return forger.Send(nettest.UDP(netip.AddrPortFrom(from, 1024), netip.AddrPortFrom(to, watchedPort), []byte{0}))
	}
	stopSending := r.repeatedly(time.Millisecond, func(_ context.Context, i int) {
		err := send(innocent[i%2])
		if all := banned.all(); len(all) > 0 {
			// The newest ban is the likeliest to be lost.
			err, sent = errors.Join(err, send(all[len(all)-1-i%2]), send(all[i%len(all)])), sent+2
		}
		if err != nil {
			r.Error(err)
		}
	})
	return func() int {
		stopSending()
		stopReading()
		if arrived[0].Load() == 0 || arrived[1].Load() == 0 {
			r.Error("innocent packets did not arrive either")
		}
		return sent
	}
}
