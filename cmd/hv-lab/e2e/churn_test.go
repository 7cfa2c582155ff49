package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/node"
)

var churnRounds = flag.Int("churn-rounds", 0, "how often a third of a dozen daemons is replaced")

// swarm is daemons on one loopback, each with a random identity.
type swarm struct {
	*testing.T
	lab     *lab.Lab
	nodes   []*rig
	address map[*rig]string
	authors map[string]string // by post
}

func newSwarm(t *testing.T, size int) *swarm {
	if testing.Short() {
		t.Skip("runs no code under the race detector")
	}
	s := &swarm{T: t, lab: newLab(t), address: map[*rig]string{}, authors: map[string]string{}}
	s.grow(size)
	s.awaitPeers()
	for range 10 {
		author := install(t, s.lab, "")
		for n := range 3 {
			sent := query[map[string]any](author, fmt.Sprintf("client post %d --bootstrap %s", n, s.address[s.nodes[0]]))
			s.authors[sent["post_id"].(string)] = sent["client_id"].(string)
		}
	}
	return s
}

// awaitPeers keeps a node from losing its only bootstrap server before it has joined.
func (s *swarm) awaitPeers() {
	for _, r := range s.nodes {
		r.eventually("each node knows the others", func() bool { return s.status(r).Peers >= len(s.nodes)-1 })
	}
}

func (s *swarm) status(r *rig) node.Status {
	return query[struct{ Node node.Status }](r, "status").Node
}

func (s *swarm) grow(count int) {
	for range count {
		listen := fmt.Sprintf("127.0.0.1:%d", 8001+len(s.address))
		r := install(s.T, s.lab, fmt.Sprintf("listen = %q\n", listen))
		var flags []string
		if len(s.nodes) > 0 {
			flags = []string{"--bootstrap", s.address[s.nodes[len(s.nodes)-1]]}
		}
		check(s.T, r.Start(flags...))
		s.nodes, s.address[r] = append(s.nodes, r), listen
	}
}

// fewestCopies looks into the stores, which is no read.
func (s *swarm) fewestCopies() int {
	copies := map[string]int{}
	for _, r := range s.nodes {
		for _, p := range query[[]node.StoredPost](r, "node posts") {
			copies[p.PostID]++
		}
	}
	if len(copies) < len(s.authors) {
		return 0
	}
	return slices.Min(slices.Collect(maps.Values(copies)))
}

func (s *swarm) readEverything() {
	reader, found := install(s.T, s.lab, ""), 0
	for _, author := range slices.Compact(slices.Sorted(maps.Values(s.authors))) {
		found += len(query[[]any](reader, "client read "+author+" --since 1d --bootstrap "+s.address[s.nodes[0]]))
	}
	if found != len(s.authors) {
		s.Errorf("%d of %d posts can be read", found, len(s.authors))
	}
}

func TestEverythingIsReadable30SecondsAfterGrowth(t *testing.T) {
	s := newSwarm(t, 4)
	s.grow(10)
	began := time.Now()
	s.nodes[0].eventually("the buckets have moved", s.onKeepers)
	t.Logf("every post was on its three keepers after %v", time.Since(began).Round(100*time.Millisecond))
	s.readEverything()
}

// onKeepers reports whether each post is on the three nodes nearest to its bucket.
func (s *swarm) onKeepers() bool {
	held, buckets := map[string][]string{}, map[string]string{}
	for _, r := range s.nodes {
		id := s.status(r).ID
		held[id] = nil
		for _, p := range query[[]node.StoredPost](r, "node posts") {
			held[id], buckets[p.PostID] = append(held[id], p.PostID), p.Bucket
		}
	}
	for post, bucket := range buckets {
		distance := func(id string) int {
			a, _ := new(big.Int).SetString(id, 16)
			b, _ := new(big.Int).SetString(bucket, 16)
			return a.Xor(a, b).BitLen()
		}
		nearest := slices.SortedFunc(maps.Keys(held), func(a, b string) int { return cmp.Or(distance(a)-distance(b), cmp.Compare(b, a)) })
		if slices.ContainsFunc(nearest[:3], func(id string) bool { return !slices.Contains(held[id], post) }) {
			return false
		}
	}
	return len(buckets) == len(s.authors)
}

func TestADozenDaemonsAreReplacedUnread(t *testing.T) {
	if *churnRounds == 0 {
		t.Skip("takes minutes: run it with -churn-rounds 10")
	}
	for _, leaving := range []string{"drained", "killed"} {
		t.Run(leaving, func(t *testing.T) {
			s, slowest := newSwarm(t, 12), time.Duration(0)
			for range *churnRounds {
				rand.Shuffle(len(s.nodes), func(i, j int) { s.nodes[i], s.nodes[j] = s.nodes[j], s.nodes[i] })
				for range 4 {
					victim, began := s.nodes[0], time.Now()
					if leaving == "drained" {
						victim.do("node drain")
					}
					victim.Kill()
					// A copy that moves while the stores are listed can be missed once.
					if s.nodes = s.nodes[1:]; leaving == "drained" && max(s.fewestCopies(), s.fewestCopies()) < 3 {
						t.Fatal("a drain left a post with fewer than three copies")
					}
					victim.eventually("each post is on its three keepers", s.onKeepers)
					slowest = max(slowest, time.Since(began))
				}
				s.grow(4)
				s.awaitPeers()
			}
			s.nodes[0].eventually("each post is on its three keepers", s.onKeepers)
			t.Logf("the slowest repair took %v", slowest.Round(100*time.Millisecond))
			s.readEverything()
		})
	}
}
