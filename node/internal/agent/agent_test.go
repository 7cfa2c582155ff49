package agent

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestPostReachesThreeResponsibleServers(t *testing.T) {
	simulate(t, 12, func(r *rig) {
		alice, bob := r.agent(), r.agent()
		text := "hello #Edge #edge @" + must(bob.ID()).String()
		_, placements := r.post(alice, text)
		r.equal("timelines", len(placements), 3)
		for _, placed := range placements {
			r.equal("holders", r.holders(placed.Location, 1), bucket.Copies)
			r.want(r.read(bob, placed.Location), text)
			r.want(r.read(alice, placed.Location), text) // though her copy is from before the post
		}
	})
}

func TestOverflowDescendsAndReadsNewestFirst(t *testing.T) {
	simulate(t, 3, func(r *rig) {
		alice := r.agent()
		var want []string
		var last []Placement
		for i := range 45 {
			want = slices.Insert(want, 0, fmt.Sprint(i))
			_, last = r.post(alice, want[0])
		}
		r.equal("last span", int(last[0].Location.Span), int(bucket.Day))
		r.want(r.read(r.agent(), last[0].Location), want...)
	})
}

func TestReadingHealsPostsThenFeedback(t *testing.T) {
	simulate(t, 2, func(r *rig) {
		alice := r.agent()
		r.post(alice, "one #heal")
		p, _ := r.post(alice, "two #heal")
		l, key := tagged("heal"), post.FeedbackKey{Post: p.ID, Type: 1}
		r.equal("copies", must(alice.React(r.Context(), l, key)), 2)
		r.grow(1)
		r.count(rpc.HealPostClaim)

		reader := r.agent()
		r.want(r.read(reader, l), "two #heal", "one #heal")
		r.equal("holders", r.holders(l, 2), 3)
		r.equal("claims for two equal donors", r.count(rpc.HealPostClaim), 1)

		best := must(reader.Feedback(r.Context(), l))
		nodetest.Must(r, reader.Wait(r.Context()))
		votes, _, err := r.hosts[2].Keeper.Store.Feedback(l.ID)
		if err != nil || len(votes) != 1 || votes[0] != best[key] {
			r.Errorf("the late server has %v, %v", votes, err)
		}
		r.equal("feedback heals", r.count(rpc.HealFeedback), 1)
	})
}

func TestDeadServersAreWalkedPast(t *testing.T) {
	simulate(t, 10, func(r *rig) {
		alice := r.agent()
		_, placements := r.post(alice, "#alive")
		reader := r.agent()
		nodetest.Must(r, reader.join(r.Context()))
		for _, h := range r.hosts {
			if h.Target.ID != placements[1].Servers[2] {
				h.Stop()
			}
		}
		r.want(r.read(reader, tagged("alive")), "#alive")
	})
}

func TestHotBucketMovesToCaches(t *testing.T) {
	simulate(t, 16, func(r *rig) {
		r.post(r.agent(), "#hot")
		l := tagged("hot")
		var readers []*Agent
		for range 40 {
			readers = append(readers, r.agent())
		}
		// Cached copies expire and are filled again, so the best round is judged. Any one reader may miss them all.
		fewest, widest := math.MaxInt, math.MaxInt
		for range 6 {
			for _, reader := range readers {
				r.want(r.read(reader, l), "#hot")
				if radius, kept := reader.posts.radius.GetIfPresent(l.ID); kept {
					widest = min(widest, radius.Agreement)
				}
			}
			fewest = min(fewest, r.count(rpc.GetPostBundle))
			time.Sleep(liveCopyLife + time.Second)
		}
		if frontier := readers[0].roster.Frontier(l.ID); widest >= frontier && frontier > 0 {
			r.Errorf("radius %d, and responsible servers from %d", widest, frontier)
		}
		if fewest > 2*len(readers) {
			r.Errorf("%d calls for %d reads of a cached bucket", fewest, len(readers))
		}
		time.Sleep(postsRadiusLife)
		if _, kept := readers[0].posts.radius.GetIfPresent(l.ID); kept {
			r.Error("an idle radius stays")
		}
		r.want(r.read(readers[0], l), "#hot")
	})
}

func TestConcurrentReadersShareOneWalk(t *testing.T) {
	simulate(t, 3, func(r *rig) {
		reader := r.agent()
		var readers sync.WaitGroup
		for range 8 {
			readers.Go(func() { must(reader.open(r.Context(), tagged("x"), straight)) })
		}
		readers.Wait()
		r.equal("fetches", r.count(rpc.GetPostBundle), 3)
	})
}

func quoting(element string, parent *post.Post) string {
	return fmt.Sprintf(`<%s post_id="%v" post_header_hex="%x"></%[1]s>`, element, parent.ID, parent.Head())
}

func TestClaimsThatHarmStockServersAreNotSent(t *testing.T) {
	for _, stock := range []bool{true, false} {
		simulate(t, 1, func(r *rig) {
			r.stock = stock
			parent, _ := r.post(r.agent(), "parent")
			bob := r.agent()
			p, placements, err := bob.Post(r.Context(), quoting("reply", parent))
			nodetest.Must(r, err)
			minute := bucket.At(bucket.User, p.Author(), bucket.Minute, p.Time)
			_, err = bob.submit(r.Context(), draft{Post: p}, minute)
			if (placements[1].Err != nil) != stock || (err != nil) != stock {
				r.Errorf("stock %v: stranger's reply: %v; minute's claim: %v", stock, placements[1].Err, err)
			}
			r.equal("claims", r.count(rpc.SubmitPostClaim), map[bool]int{true: 2, false: 4}[stock])
		})
	}
}

func TestBadPostsAreRefusedBeforeAnyCall(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		parent, _ := r.post(r.agent(), "parent")
		r.count(rpc.Bootstrap)
		var tags strings.Builder
		for i := range post.MaxLinks {
			fmt.Fprintf(&tags, `<hashtag hashtag="%d"></hashtag>`, i)
		}
		for want, html := range map[string]string{
			"empty": " \n", "limit is 31": tags.String(), "only its author": quoting("sequel", parent), "UTF-8": "\xff",
			"not the header": fmt.Sprintf(`<reply post_id="%v">`, wire.Hash{}),
			"once encoded":   fmt.Sprintf("%x", nodetest.NewRandom().Bytes(3<<20)),
		} {
			if _, _, err := r.agent().Post(r.Context(), html); err == nil || !strings.Contains(err.Error(), want) {
				r.Errorf("got %v, want %q", err, want)
			}
		}
		r.equal("calls", r.count(rpc.Bootstrap), 0)
	})
}

func TestKeyAndPeersOutliveARun(t *testing.T) {
	simulate(t, 4, func(r *rig) {
		dir := r.TempDir()
		first := r.agentIn(dir)
		r.post(first, "#kept")
		nodetest.Must(r, first.Close())
		r.count(rpc.Bootstrap)
		r.hosts[0].Stop()

		second := r.agentIn(dir)
		r.want(r.read(second, tagged("kept")), "#kept")
		if must(first.ID()) != must(second.ID()) || r.count(rpc.Bootstrap) > 0 {
			r.Error("the second run began afresh")
		}
		for _, name := range []string{"pace", "dev/key", "dev/peers"} {
			r.equal(name, int(must(os.Stat(filepath.Join(dir, name))).Mode()), 0o600)
		}
		r.hosts = r.hosts[1:]
		other := r.agentIn(dir)
		nodetest.Must(r, other.loadPeers())
		r.equal("peers for other bootstrap servers", len(other.roster.Peers()), 0)
	})
}
