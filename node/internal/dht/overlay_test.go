package dht_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"math/big"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/member"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/simtest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

type host = simtest.Host

func bubble(t *testing.T, test func(*testing.T, *simtest.Network)) {
	synctest.Test(t, func(t *testing.T) { test(t, simtest.New(t)) })
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func seeded(seed *host) simtest.Options {
	return simtest.Options{Config: member.Config{Seeds: []netip.AddrPort{seed.Target.Address}}}
}

func grow(n *simtest.Network, size int) []*host {
	hosts := []*host{n.Start(simtest.Options{})}
	for len(hosts) < size {
		hosts = append(hosts, n.Start(seeded(hosts[0])))
		pass(time.Second)
	}
	return hosts
}

func knows(h, other *host) bool {
	return slices.ContainsFunc(h.Overlay.Table.Sample(1000), func(r peer.Record) bool {
		return r.ID == other.Target.ID && r.AddrPort() == other.Target.Address
	})
}

func TestNewcomerIsKnownToItsSeedAndNeighboursAtOnce(t *testing.T) {
	bubble(t, func(t *testing.T, n *simtest.Network) {
		hosts := grow(n, 50)
		for _, h := range hosts[1:] {
			if !knows(hosts[0], h) {
				t.Errorf("the seed does not know %v", h.Target.Address)
			}
			nearest := slices.Clone(hosts)
			slices.SortFunc(nearest, func(a, b *host) int {
				return wire.Agreement(h.Target.ID, b.Target.ID) - wire.Agreement(h.Target.ID, a.Target.ID)
			})
			for _, neighbour := range nearest[1:4] {
				if !knows(h, neighbour) {
					t.Errorf("%v does not know its neighbour %v", h.Target.Address, neighbour.Target.Address)
				}
			}
		}
	})
}

func TestHintIsCalledBeforeItIsBelieved(t *testing.T) {
	bubble(t, func(t *testing.T, n *simtest.Network) {
		h, bystander := n.Start(simtest.Options{}), n.Start(simtest.Options{})
		var calls atomic.Int32
		n.Watch(func(_, _ netip.AddrPort, _ []byte, _ *server.Outcome) { calls.Add(1) })
		liar := simtest.NewIdentity(t)
		for range 600 {
			h.Overlay.Hear(simtest.NewRecord(liar, bystander.Target.Address.String()))
			pass(time.Second)
		}
		if h.Overlay.Table.Len() != 0 || calls.Load() == 0 || calls.Load() > 10 {
			t.Errorf("%d peers after %d calls", h.Overlay.Table.Len(), calls.Load())
		}
	})
}

func TestDeadPeerLeavesAndAHiccupDoesNot(t *testing.T) {
	bubble(t, func(t *testing.T, n *simtest.Network) {
		hosts := grow(n, 2)
		var missed atomic.Int32
		n.Partition(func(from, _ netip.AddrPort) bool { return from != hosts[0].Target.Address || missed.Add(1) > 2 })
		for missed.Load() < 3 {
			if pass(time.Second); !knows(hosts[0], hosts[1]) {
				t.Fatal("two missed calls evicted a peer")
			}
		}
		hosts[1].Stop()
		if pass(2 * time.Minute); hosts[0].Overlay.Table.Len() != 0 {
			t.Error("a dead peer stayed")
		}
	})
}

func TestHalvesFindEachOtherWithoutASeed(t *testing.T) {
	bubble(t, func(t *testing.T, n *simtest.Network) {
		hosts := grow(n, 7)
		hosts[0].Stop()
		n.Partition(func(from, to netip.AddrPort) bool { return from.Addr().As4()[3]%2 == to.Addr().As4()[3]%2 })
		if pass(20 * time.Minute); hosts[1].Overlay.Table.Len() != 2 {
			t.Fatalf("%d peers in a half of three", hosts[1].Overlay.Table.Len())
		}
		n.Partition(nil)
		pass(20 * time.Minute)
		for _, h := range hosts[1:] {
			if got := h.Overlay.Table.Len(); got != 5 {
				t.Errorf("%v knows %d peers, want 5", h.Target.Address, got)
			}
		}
	})
}

func TestRestartKeepsPeersAndWorkAndSpreadsANewAddress(t *testing.T) {
	bubble(t, func(t *testing.T, n *simtest.Network) {
		hosts := grow(n, 3)
		pass(time.Minute)
		bits := min(hosts[0].Options.Identity.Bits+1, 16)
		_, err := n.Caller().Call(t.Context(), hosts[0].Target, rpc.Request{Kind: rpc.Ping, Bits: bits, Limit: 1 << 16})
		nodetest.Must(t, err)
		before := hosts[0].Overlay.Self.Record()
		hosts[0].Stop()

		pass(time.Second)
		options := hosts[0].Options // which name no seed
		options.Profile.Address = netip.MustParseAddrPort("10.9.9.9:443")
		n.Partition(func(_, _ netip.AddrPort) bool { return false }) // so that no fresh work arrives yet
		moved := n.Start(options)
		if after := moved.Overlay.Self.Record(); after.BestOfMonth != before.BestOfMonth || after.BestOfDay != before.BestOfDay {
			t.Errorf("work was %+v and is %+v", before, after)
		}
		n.Partition(nil)
		pass(15 * time.Second)
		for _, h := range hosts[1:] {
			if !knows(moved, h) || !knows(h, moved) {
				t.Errorf("%v and the moved node have lost each other", h.Target.Address)
			}
		}
	})
}

// certify returns a chain for ip, and its root.
func certify(t *testing.T, ip string) (func() [][]byte, *x509.CertPool) {
	public, private, err := ed25519.GenerateKey(nil)
	nodetest.Must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.ParseIP(ip)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	nodetest.Must(t, err)
	certificate, err := x509.ParseCertificate(der)
	nodetest.Must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	return func() [][]byte { return [][]byte{der} }, roots
}

func TestOwnershipProof(t *testing.T) {
	for name, c := range map[string]struct {
		ip                 string
		weTrust, seedTrust bool
		wantV2, wantV1     int64
	}{
		"trusted":             {"10.0.0.2", true, true, 1, 0},
		"self-signed":         {"10.0.0.2", false, false, 0, 1},
		"another address":     {"10.0.0.3", true, true, 0, 1},
		"refused by the seed": {"10.0.0.2", true, false, 1, 1},
	} {
		bubble(t, func(t *testing.T, n *simtest.Network) {
			chain, roots := certify(t, c.ip)
			pool := map[bool]*x509.CertPool{true: roots, false: x509.NewCertPool()}
			seed := n.Start(simtest.Options{Config: member.Config{Roots: pool[c.seedTrust]}})
			options := seeded(seed)
			options.Chain, options.Roots = chain, pool[c.weTrust]
			newcomer := n.Start(options)
			pass(time.Second)
			v2, v1 := seed.Stats.Total(rpc.AnnounceV2), seed.Stats.Total(rpc.AnnounceV1)
			if v2 != c.wantV2 || v1 != c.wantV1 || !knows(seed, newcomer) {
				t.Errorf("%s: %d V2, %d V1, known %v", name, v2, v1, knows(seed, newcomer))
			}
		})
	}
}

func TestRefusedAnnounceEvictsNoOne(t *testing.T) {
	bubble(t, func(t *testing.T, n *simtest.Network) {
		seed := n.Start(simtest.Options{})
		delete(seed.Server.Handlers, rpc.AnnounceV1) // as newer stock servers do
		newcomer := n.Start(seeded(seed))
		for range 60 {
			if pass(5 * time.Second); !knows(newcomer, seed) {
				t.Fatal("a live peer was evicted")
			}
		}
	})
}

func TestBadProofIsAnErrorAndNoOffence(t *testing.T) {
	bubble(t, func(t *testing.T, n *simtest.Network) {
		h, other := n.Start(simtest.Options{}), n.Start(simtest.Options{})
		payload, err := json.Marshal(map[string]any{"peer_self": other.Overlay.Self.Record(), "proof_payload": []int{1, 1, 7}})
		nodetest.Must(t, err)
		_, err = n.Caller().Call(t.Context(), h.Target, rpc.Request{Kind: rpc.AnnounceV2, Payload: payload, Limit: 1 << 16})
		pass(time.Second)
		if _, refused := errors.AsType[*rpc.Failure](err); !refused || knows(h, other) {
			t.Errorf("got %v, known %v", err, knows(h, other))
		}
	})
}
