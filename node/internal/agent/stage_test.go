package agent

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/post/posttest"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/simtest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var nearLine = line{rtt: 20 * time.Millisecond, rate: 4 << 20}

// stage is test peers, reached by the client's real TLS and HTTP/2 on a virtual clock.
type stage struct {
	*testing.T
	tls      *tls.Config
	actors   []*actor
	all      *Roster
	posts    sync.Map // *post.Post by location id
	half     *byte    // the first bit of the next ids, if it matters
	keys     nodetest.Random
	tags     int
	dials    atomic.Uint64
	requests atomic.Int64
}

func perform(t *testing.T, honest int, play func(*stage)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.UnixMilli(int64(bucket.Month) * 400)))
		key, blank := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), new(x509.Certificate)
		certificate := must(x509.CreateCertificate(rand.Reader, blank, blank, key.Public(), key))
		s := &stage{T: t, keys: nodetest.NewRandom(), all: newRoster(wire.Dev), tls: &tls.Config{
			Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
			NextProtos:   []string{"h2"}, CurvePreferences: []tls.CurveID{tls.X25519}, SessionTicketsDisabled: true,
		}}
		for range honest {
			s.cast(nearLine, conduct{})
		}
		play(s)
	})
}

// cast adds a peer in a subnet of its own.
func (s *stage) cast(l line, c conduct) *actor {
	return s.castAt(fmt.Sprintf("10.0.%d.1:443", len(s.actors)), l, c)
}

func (s *stage) castAt(address string, l line, c conduct) *actor {
	a := &actor{line: l, conduct: c}
	for a.Identity == nil || s.half != nil && a.ID[0]>>7 != *s.half {
		a.Identity = s.nextIdentity()
	}
	a.record = simtest.NewRecord(a.Identity, address)
	s.actors = append(s.actors, a)
	s.all.Offer(a.record)
	return a
}

// nextIdentity is the same on every run, and so each bucket falls to the same servers.
func (s *stage) nextIdentity() *peer.Identity {
	key := ed25519.NewKeyFromSeed(s.keys.Bytes(ed25519.SeedSize))
	server := pow.Server{Key: wire.Hash(key.Public().(ed25519.PublicKey))}
	for {
		stamp := pow.Stamp{Time: wire.MillisOf(time.Now()), Salt: wire.Salt(s.keys.Bytes(8))}
		work := stamp.Work(server)
		id := peer.IDOf(work)
		stock := slices.Concat(key, server.Commitment[:], stamp.Append(nil), []byte{pow.Bits(work)}, id[:])
		if pow.Bits(work) >= wire.Dev.IdentityBits {
			return must(peer.ParseStockIdentity(stock, 0))
		}
	}
}

func (s *stage) dial(ctx context.Context, _, address string) (net.Conn, error) {
	a := s.actors[slices.IndexFunc(s.actors, func(a *actor) bool { return a.record.Address == address })]
	select {
	case <-time.After(a.rtt):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	near, far := newPipe(a.line, a.record.AddrPort(), s.dials.Add(1))
	go a.serve(far, s)
	return near, nil
}

// client knows every peer.
func (s *stage) client(config Config) *Agent {
	transport := rpc.NewHTTPS(s.dial)
	config.Network, config.Transport = "dev", transport
	config.Bootstrap = []netip.AddrPort{s.actors[0].record.AddrPort()}
	a := must(New(config))
	for _, actor := range s.actors {
		a.roster.Offer(actor.record)
	}
	s.Cleanup(func() {
		nodetest.Must(s, a.Close())
		transport.Close()
		time.Sleep(time.Minute) // for the peers to notice
	})
	return a
}

func (s *stage) answer(a *actor, request []byte, r *reply) {
	s.requests.Add(1)
	header := must(rpc.ParseHeader([rpc.HeaderSize]byte(request)))
	response, send := rpc.Response{Version: rpc.V2, Kind: header.Kind}, (*reply).all
	switch header.Kind {
	case rpc.GetPostBundle:
		a.gets.Add(1)
		get := must(message.ParseGet(must(wire.Expand(request[rpc.HeaderSize:], 1<<20))))
		if r.item, response.Payload = get.Location.ID, s.holding(a, get.Location).Bytes(); a.send != nil {
			send = a.send
		}
	case rpc.HealPostClaim:
		a.heals.Add(1)
		response.Payload = message.HealClaimAnswer{}.Bytes()
	default:
		response.Payload = wire.JSON(rpc.BootstrapAnswer{Peers: nil})
	}
	response.Sign(a.Identity, header.Stamp.Content)
	r.body = response.Bytes()
	send(r)
}

// holding gives the post to its keepers alone. Those tied with them are responsible, and empty.
func (s *stage) holding(a *actor, l bucket.Location) (answer message.GetAnswer) {
	keepers := s.all.Keepers(l.ID)
	for _, other := range s.actors {
		if slices.Contains(keepers, other.ID) {
			answer.Nearer = append(answer.Nearer, other.record)
		}
	}
	if wire.Agreement(a.ID, l.ID) < s.all.Frontier(l.ID) {
		return answer
	}
	b := posttest.Bundle(l)
	if p, ok := s.posts.Load(l.ID); ok && slices.Contains(keepers, a.ID) {
		b.Add(p.(*post.Post).Bytes(), false)
	}
	if a.bundle != nil {
		a.bundle(b)
	}
	b.Sign(a.Identity, a.record, time.Now())
	answer.Own = b.Bytes()
	return answer
}

// publish fills n buckets that those peers keep, each with a post of about that size, or none for 0.
func (s *stage) publish(n, size int, keptBy ...*actor) (items []bucket.Location) {
	for tries := 0; len(items) < n; tries++ {
		s.tags++
		l := tagged(fmt.Sprint(s.tags))
		if keepers := s.all.Keepers(l.ID); !slices.ContainsFunc(keptBy, func(a *actor) bool { return !slices.Contains(keepers, a.ID) }) {
			items = append(items, l)
		} else if tries > 1<<20 {
			s.Fatal("those peers keep no bucket together")
		}
	}
	if size == 0 {
		return items
	}
	html := fmt.Sprintf("%x", nodetest.NewRandom().Bytes(size/2))
	for some := range slices.Chunk(items, post.MaxLinks) {
		var bases []wire.Hash
		for _, l := range some {
			bases = append(bases, l.Base)
		}
		p := must(posttest.Alice.Write(html, bases, wire.MillisOf(time.Now())))
		for _, l := range some {
			s.posts.Store(l.ID, p)
		}
	}
	return items
}

// time reads a bucket, which must hold what was published.
func (s *stage) time(ctx context.Context, a *Agent, l bucket.Location) time.Duration {
	s.Helper()
	began := time.Now()
	c, err := a.open(ctx, l, straight)
	nodetest.Must(s, err)
	if _, published := s.posts.Load(l.ID); published && len(c.posts) == 0 {
		s.Fatal("the read missed the post")
	}
	return time.Since(began)
}

// read takes the buckets one by one, each with its aftermath, and returns the longest time.
func (s *stage) read(a *Agent, items ...bucket.Location) (longest time.Duration) {
	s.Helper()
	for _, l := range items {
		longest = max(longest, s.time(s.Context(), a, l))
		nodetest.Must(s, a.Wait(s.Context()))
		time.Sleep(2 * time.Second)
	}
	return longest
}

// standing ranks the peer among those that were measured.
func (s *stage) standing(a *Agent, of *actor) (standing rank.Standing, last bool) {
	var ids []wire.Hash
	for _, other := range s.actors {
		if other == of || a.ranks.Standings([]wire.Hash{other.ID})[0].Fetches > 0 {
			ids = append(ids, other.ID)
		}
	}
	all := a.ranks.Standings(ids)
	standing = all[slices.IndexFunc(all, func(st rank.Standing) bool { return st.ID == of.ID })]
	return standing, standing.Rank == len(all) && len(all) > 1
}

func (s *stage) expect(ok bool, what string, got any) {
	s.Helper()
	if !ok {
		s.Errorf("want %s; got %+v", what, got)
	}
}
