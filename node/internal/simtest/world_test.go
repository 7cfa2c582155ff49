package simtest

import (
	"crypto/ed25519"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/agent"
	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post/markup"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	size      = 200
	copies    = 3
	quota     = 256 << 10
	maxRounds = 24
	// round is longer than a real node's, since announces are most of the cost.
	round = 30 * time.Minute
)

type host = *Host

// world is the network, with a view of every store that no client has.
type world struct {
	*testing.T
	net   *Network
	dice  nodetest.Random
	hosts []host
	tags  int
	// options are those of the next host.
	options Options
}

// simulate runs a test on a network of that many hosts.
func simulate(t *testing.T, hosts int, options Options, test func(*world)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.UnixMilli(int64(bucket.Month) * 400))) // so that no month ends early
		w := &world{T: t, net: New(t), dice: nodetest.Random{Rand: rand.New(rand.NewPCG(*seed, 2))}, options: options}
		w.grow(hosts)
		time.Sleep(time.Minute)
		test(w)
	})
}

var seed = flag.Uint64("seed", 1, "draws the servers' identities, and which of them leave")

// grow starts hosts, each with a running one as its seed.
func (w *world) grow(count int) {
	for range count {
		w.start(w.identity())
		time.Sleep(time.Second)
	}
}

func (w *world) start(own *peer.Identity) host {
	options := w.options
	if options.Identity = own; len(w.hosts) > 0 {
		options.Seeds = []netip.AddrPort{w.hosts[w.dice.IntN(len(w.hosts))].Target.Address}
	}
	w.hosts = append(w.hosts, w.net.Start(options))
	return w.hosts[len(w.hosts)-1]
}

// kill stops hosts without a word to the others.
func (w *world) kill(victims ...host) {
	victims = slices.Clone(victims)
	for _, h := range victims {
		h.Stop()
	}
	w.hosts = slices.DeleteFunc(w.hosts, func(h host) bool { return slices.Contains(victims, h) })
}

// identity draws the next server's, so that every run has the same network.
func (w *world) identity() *peer.Identity {
	for {
		private := ed25519.NewKeyFromSeed(w.dice.Bytes(ed25519.SeedSize))
		server, stamp := pow.Server{Key: wire.Hash(private[ed25519.SeedSize:])}, pow.Stamp{}
		work := stamp.Work(server)
		id := peer.IDOf(work)
		stock := slices.Concat([]byte(private), server.Commitment[:], stamp.Append(nil), []byte{pow.Bits(work)}, id[:])
		if pow.Bits(work) >= wire.Dev.IdentityBits {
			own, err := peer.ParseStockIdentity(stock, wire.Dev.IdentityBits)
			nodetest.Must(w, err)
			return own
		}
	}
}

// client returns a new user, who shares the seed's side of any partition.
func (w *world) client(seed host) *agent.Agent {
	a, err := agent.New(agent.Config{
		Network: "dev", Effort: 64,
		Transport: w.net.From(netip.AddrPortFrom(seed.Target.Address.Addr(), clientPort)),
		Bootstrap: []netip.AddrPort{seed.Target.Address},
	})
	nodetest.Must(w, err)
	w.Cleanup(func() { nodetest.Must(w, a.Close()) })
	return a
}

const clientPort = 1

func (w *world) anyClient() *agent.Agent { return w.client(w.hosts[w.dice.IntN(len(w.hosts))]) }

// published is a post in one bucket.
type published struct {
	id       wire.Hash
	location bucket.Location
}

// post returns the post's place in its author's timeline, and then in each linked one.
func (w *world) post(author *agent.Agent, text string) (places []published) {
	w.Helper()
	time.Sleep(time.Millisecond)
	p, placements, err := author.Post(w.Context(), markup.HTML(text))
	nodetest.Must(w, err)
	for _, placed := range placements {
		nodetest.Must(w, placed.Err)
		places = append(places, published{p.ID, placed.Location})
	}
	return places
}

// read returns the posts of a widest bucket and those under it, once its heals have ended.
func (w *world) read(reader *agent.Agent, l bucket.Location) (ids []wire.Hash) {
	w.Helper()
	for entry, err := range reader.Read(w.Context(), l.Type, l.Base, time.UnixMilli(int64(l.Start))) {
		nodetest.Must(w, err)
		ids = append(ids, entry.ID)
	}
	nodetest.Must(w, reader.Wait(w.Context()))
	return ids
}

// responsible returns the hosts nearest to a location: three, and any that tie with the third.
// The first three are its keepers.
func (w *world) responsible(l bucket.Location) []host { return nearest(w.hosts, l) }

func nearest(among []host, l bucket.Location) []host {
	nearness := func(h host) int { return wire.Agreement(h.Target.ID, l.ID) }
	ranked := slices.SortedFunc(slices.Values(among), func(a, b host) int { return bucket.Nearer(l.ID, a.Target.ID, b.Target.ID) })
	least := nearness(ranked[copies-1])
	return slices.DeleteFunc(ranked, func(h host) bool { return nearness(h) < least })
}

// routed reports whether the hosts that are responsible for a bucket, among those, all know each other to be.
func routed(among []host, l bucket.Location) bool {
	responsible := nearest(among, l)
	for _, h := range responsible {
		believed := h.Overlay.Table.Nearest(l.ID, copies, h.Overlay.Self.Record())
		for _, other := range responsible {
			if !slices.ContainsFunc(believed, func(r peer.Record) bool { return r.ID == other.Target.ID }) {
				return false
			}
		}
	}
	return true
}

// settle lets rounds pass until enough of the items are ready, and returns those.
func settle[T any](w *world, after string, items []T, enough int, ready func(T) bool) []T {
	for rounds := range maxRounds {
		if found := slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !ready(item) }); len(found) >= enough {
			w.Logf("%d rounds after %s, %d of %d are ready", rounds, after, len(found), len(items))
			return found
		}
		time.Sleep(round)
	}
	w.Fatalf("too few are ready %d rounds after %s", maxRounds, after)
	return nil
}

// holders returns those of the hosts that store the post.
func (w *world) holders(among []host, p published) (holders []host) {
	for _, h := range among {
		index, err := h.Keeper.Store.Index(p.location.ID)
		if nodetest.Must(w, err); slices.Contains(index.IDs, p.id) {
			holders = append(holders, h)
		}
	}
	return holders
}

// tag finds an unused hashtag whose bucket suits a scenario.
func (w *world) tag(suits func(bucket.Location) bool) (string, bucket.Location) {
	for range 1 << 20 {
		w.tags++
		name := fmt.Sprint("t", w.tags)
		if l := ThisMonth(bucket.Hashtag, bucket.HashtagID(name)); suits(l) {
			return "#" + name, l
		}
	}
	w.Fatal("no hashtag suits the scenario")
	return "", bucket.Location{}
}

// untied reports whether exactly three hosts are responsible, so that every walk ends at the same ones.
func (w *world) untied(l bucket.Location) bool { return len(w.responsible(l)) == copies }

func (w *world) equal(what string, got, want int) {
	w.Helper()
	if got != want {
		w.Errorf("%s: got %d, want %d", what, got, want)
	}
}
