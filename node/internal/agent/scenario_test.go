package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const small, large = 4 << 10, 96 << 10

// against runs a client that has measured honest peers before it meets the suspect.
func against(t *testing.T, l line, c conduct, play func(s *stage, a *Agent, suspect *actor)) {
	if testing.Short() {
		t.Skip("moves megabytes")
	}
	perform(t, 5, func(s *stage) {
		a := s.client(Config{})
		s.read(a, s.publish(8, large)...)
		suspect := s.cast(l, c)
		a.roster.Offer(suspect.record)
		play(s, a, suspect)
	})
}

func TestEchoHolder(t *testing.T) {
	against(t, nearLine, echoHolder, func(s *stage, a *Agent, suspect *actor) {
		items := s.publish(3, large, suspect)
		s.read(a, items[0])
		st, last := s.standing(a, suspect)
		s.expect(last && st.Verdict == rank.Holding && st.Demotion == "", "holding and last, but not yet demoted", st)
		s.read(a, items[1:]...)
		st, _ = s.standing(a, suspect)
		s.expect(strings.Contains(st.Demotion, "echoes"), "demotion", st)
	})
}

func TestIdleGapPacer(t *testing.T) {
	against(t, nearLine, idlePacer, func(s *stage, a *Agent, suspect *actor) {
		s.read(a, s.publish(2, 2*large, suspect)...)
		st, last := s.standing(a, suspect)
		s.expect(last && st.Confidence > 0 && st.Confidence < 0.35, "thin coverage, and last", st)
		honest, _ := s.standing(a, slices.MaxFunc(s.actors[:5], func(x, y *actor) int { return int(x.gets.Load() - y.gets.Load()) }))
		s.expect(honest.Confidence > 0.9, "full coverage of an honest peer", honest)
	})
}

func TestBusyFiller(t *testing.T) {
	against(t, nearLine, busyFiller, func(s *stage, a *Agent, suspect *actor) {
		s.read(a, s.publish(2, large, suspect)...)
		st, last := s.standing(a, suspect)
		rate := 1 / st.Cost
		s.expect(last && st.Confidence > 0.9 && rate > 18<<10 && rate < 23<<10, "its true 20 KiB a second", st)
	})
}

func TestBytePadder(t *testing.T) {
	against(t, nearLine, bytePadder, func(s *stage, a *Agent, suspect *actor) {
		items := s.publish(3, large, suspect)
		for range 3 {
			s.read(a, items[0])
			time.Sleep(liveCopyLife)
		}
		st, last := s.standing(a, suspect)
		s.expect(last && st.Demotion == "" && st.Predicted < st.Measured/5, "a fast estimate, and no demotion for one item", st)
		s.read(a, items[1:]...)
		st, _ = s.standing(a, suspect)
		s.expect(strings.Contains(st.Demotion, "slow on 3 items"), "demotion", st)

		took := s.read(a, s.publish(1, large, suspect)...)
		s.expect(took < 500*time.Millisecond, "no wait for a demoted peer", took)
		time.Sleep(time.Hour)
		s.expect(!a.ranks.Demoted(suspect.ID), "the demotion to end", st)
	})
}

func TestSlowLoris(t *testing.T) {
	against(t, nearLine, slowLoris, func(s *stage, a *Agent, suspect *actor) {
		took := s.read(a, s.publish(1, large, suspect)...)
		s.expect(suspect.gets.Load() == 1 && took < 1500*time.Millisecond, "a hedged read", took)
		st, last := s.standing(a, suspect)
		s.expect(last && len(a.roster.Peers()) == 5, "last, and dropped", st)
	})
}

func TestSizeLiar(t *testing.T) {
	understate := conduct{bundle: func(b *post.Bundle) { b.Lengths[0] = 100 }}
	against(t, line{rtt: time.Millisecond, rate: 100 << 20}, understate, func(s *stage, a *Agent, suspect *actor) {
		s.read(a, s.publish(1, large, suspect)...)
		st, last := s.standing(a, suspect)
		s.expect(last && strings.Contains(st.Demotion, "signed for 100 bytes"), "the fastest peer demoted at once", st)
	})
}

func TestReputationFarmer(t *testing.T) {
	var critical atomic.Pointer[wire.Hash]
	farmer := withholding(func(item wire.Hash) bool { return critical.Load() != nil && item == *critical.Load() })
	against(t, line{rtt: 2 * time.Millisecond, rate: 50 << 20}, farmer, func(s *stage, a *Agent, suspect *actor) {
		items := s.publish(21, large, suspect)
		s.read(a, items[1:]...)
		before, _ := s.standing(a, suspect)
		s.expect(before.Rank == 1, "the top rank", before)

		critical.Store(&items[0].ID)
		ctx, cancel := context.WithTimeout(s.Context(), 600*time.Millisecond)
		defer cancel()
		s.time(ctx, a, items[0])
		after, last := s.standing(a, suspect)
		s.expect(last && after.Price > 20*before.Price, "a hard fall", after)
	})
}

func TestSurgicalWithholder(t *testing.T) {
	var target atomic.Pointer[wire.Hash]
	picks := func(item wire.Hash) bool { return item == *target.Load() }
	for name, c := range map[string]conduct{
		"stalls": withholding(picks),
		"denies": {bundle: func(b *post.Bundle) {
			if picks(b.Location) {
				b.IDs, b.Lengths, b.Posts = nil, nil, nil
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			against(t, line{rtt: 10 * time.Millisecond, rate: 8 << 20}, c, func(s *stage, a *Agent, suspect *actor) {
				items := s.publish(25, large, suspect)
				target.Store(&items[0].ID)
				took := s.read(a, items[0])
				s.expect(took < 1500*time.Millisecond, "another source", took)
				time.Sleep(3 * time.Minute)
				for _, l := range items[1:] {
					s.read(a, l)
					st, _ := s.standing(a, suspect)
					s.expect(st.Rank > 1, "the fastest peer never on top", st)
				}
				s.expect(suspect.gets.Load() > 20, "it to be asked again", suspect.gets.Load())
			})
		})
	}
}

// patience finds how long a stranger may take over a large bundle before it is hedged.
func patience(a *Agent, suspect *actor) (waited time.Duration) {
	sent := time.Now()
	transfer := rank.Transfer{Began: sent, Sent: sent}
	for !a.ranks.Overdue(rank.Peer{ID: suspect.ID, Address: suspect.record.AddrPort()}, large, transfer, sent.Add(waited)) {
		waited += 5 * time.Millisecond
	}
	return waited
}

func TestSybilCluster(t *testing.T) {
	against(t, nearLine, bytePadder, func(s *stage, a *Agent, suspect *actor) {
		s.read(a, s.publish(1, large, suspect)...)
		before := patience(a, suspect)
		// Each is slow by less than would get it demoted.
		dawdle := conduct{send: func(r *reply) { r.wait(600 * time.Millisecond); r.all() }}
		var sybils []*actor
		for i := range 12 {
			sybils = append(sybils, s.castAt(fmt.Sprintf("10.66.6.%d:443", i+1), nearLine, dawdle))
			a.roster.Offer(sybils[i].record)
		}
		s.read(a, s.publish(20, large)...)
		var fetches int32
		for _, sybil := range sybils {
			fetches += sybil.gets.Load()
		}
		after := patience(a, suspect)
		s.expect(fetches > 15 && after < before*5/4, "the band to stay", []any{fetches, before, after})
		s.read(a, s.publish(3, large, suspect)...)
		s.expect(a.ranks.Demoted(suspect.ID), "the padder caught", nil)
	})
}

func TestHonestPeersAreNeverDemoted(t *testing.T) {
	var thaw atomic.Pointer[time.Time]
	pause := func() time.Duration {
		thaw.CompareAndSwap(nil, new(time.Now().Add(3500*time.Millisecond)))
		return time.Until(*thaw.Load())
	}
	for name, c := range map[string]struct {
		line
		conduct
		first   int
		verdict rank.Verdict
	}{
		"far":                {line: line{rtt: 400 * time.Millisecond, rate: 1 << 20}, verdict: rank.Far},
		"lossy":              {line: line{rtt: 60 * time.Millisecond, rate: 1 << 20, loss: 0.25}, verdict: rank.Lossy},
		"narrow":             {line: line{rtt: 30 * time.Millisecond, rate: 48 << 10}, verdict: rank.Clean},
		"cold cache":         {line: nearLine, conduct: conduct{send: func(r *reply) { r.wait(2 * time.Second); r.all() }}, verdict: rank.Clean},
		"one GC pause":       {line: nearLine, conduct: conduct{echo: pause, send: func(r *reply) { r.next(8 << 10); r.wait(pause()); r.all() }}, verdict: rank.Clean},
		"one large transfer": {line: line{rtt: 20 * time.Millisecond, rate: 96 << 10}, first: 2 << 20, verdict: rank.Clean},
	} {
		t.Run(name, func(t *testing.T) {
			against(t, c.line, c.conduct, func(s *stage, a *Agent, honest *actor) {
				var verdicts []rank.Verdict
				for _, l := range slices.Concat(s.publish(1, max(c.first, large), honest), s.publish(8, large, honest), s.publish(8, small, honest)) {
					s.read(a, l)
					st, _ := s.standing(a, honest)
					verdicts = append(verdicts, st.Verdict)
					s.expect(st.Demotion == "" && len(a.roster.Peers()) == 6, "no demotion", st)
				}
				s.expect(slices.Contains(verdicts, c.verdict) && !slices.Contains(verdicts[1:], rank.Holding), string(c.verdict), verdicts)
			})
		})
	}
}

func TestRankOrdersTiesAndNeverHidesAPost(t *testing.T) {
	perform(t, 0, func(s *stage) {
		// All tie for the half of the locations that starts with a 1, and the highest ids are slowest.
		s.half = new(byte(0))
		for range 8 {
			s.cast(nearLine, conduct{})
		}
		items := slices.DeleteFunc(s.publish(40, small), func(l bucket.Location) bool { return l.ID[0] < 0x80 })
		keepers := s.all.Keepers(items[0].ID)
		for _, a := range s.actors {
			if i := slices.Index(keepers, a.ID); i >= 0 {
				a.rtt = 800 * time.Millisecond >> (3 * i)
			}
		}
		a := s.client(Config{})
		s.read(a, s.publish(10, small)...)
		s.read(a, items...)

		w := a.roster.Walk(items[0].ID, noRadius)
		w.Ranks = a.ranks
		got := []wire.Hash{w.Next().Record.ID, w.Next().Record.ID, w.Next().Record.ID}
		s.expect(got[0] == keepers[2] && got[1] == keepers[1] && got[2] == keepers[0], "the keepers, fastest first", got)
	})
}

func TestLateKeeperIsHealedAndHeard(t *testing.T) {
	empty := func(b *post.Bundle) { b.IDs, b.Lengths, b.Posts = nil, nil, nil }
	late := func(r *reply) { r.wait(5 * time.Second); r.all() }
	perform(t, 2, func(s *stage) {
		slow, a := s.cast(nearLine, conduct{send: late, bundle: empty}), s.client(Config{})
		a.ranks.Lied(slow.ID, "a test")
		took := s.read(a, s.publish(1, small)...)
		s.expect(took < time.Second && slow.heals.Load() > 0, "a quick read, and a heal of the demoted keeper", took)
	})
	perform(t, 0, func(s *stage) {
		s.cast(nearLine, conduct{send: late})
		s.cast(nearLine, conduct{bundle: empty})
		s.cast(nearLine, conduct{bundle: empty})
		a, l := s.client(Config{}), s.publish(1, small)[0]
		s.expect(len(must(a.open(s.Context(), l, straight)).posts) == 0, "a read without the late keeper", nil)
		nodetest.Must(s, a.Wait(s.Context()))
		_, stale := a.posts.copies.GetIfPresent(l.ID)
		s.expect(!stale && s.actors[1].heals.Load() > 0, "its post to be offered to the others, and the copy forgotten", stale)
	})
}

func TestLoserIsCancelled(t *testing.T) {
	perform(t, 0, func(s *stage) {
		s.half = new(byte(0))
		for range minSpread {
			s.cast(nearLine, slowLoris)
		}
		s.half = new(byte(1))
		for range bucket.Copies {
			s.cast(nearLine, conduct{})
		}
		items := slices.DeleteFunc(s.publish(40, small), func(l bucket.Location) bool { return l.ID[0] < 0x80 })[:1]
		a := s.client(Config{})
		// A walk that looks for caches begins at one of the farthest peers.
		a.posts.radius.Set(items[0].ID, radius{0, time.Now().Add(postsRadiusLife)})
		began := time.Now()
		s.read(a, items...)
		resets := 0
		for _, loris := range s.actors[:minSpread] {
			resets += int(loris.rst.Load())
		}
		s.expect(resets == 1 && time.Since(began) < 4*time.Second && len(a.hedging) == 0, "a reset stream", time.Since(began))
	})
}

func TestHedgesAreCapped(t *testing.T) {
	perform(t, 0, func(s *stage) {
		var asked atomic.Int32
		for range 3 {
			s.cast(nearLine, conduct{send: func(r *reply) { asked.Add(1); r.wait(10 * time.Second); r.all() }})
		}
		a := s.client(Config{Ranking: rank.Settings{Hedges: 3}})
		s.read(a, s.publish(1, small)...) // lifts the pacing
		asked.Store(0)
		var readers sync.WaitGroup
		for _, l := range s.publish(4, small) {
			readers.Go(func() { s.time(s.Context(), a, l) })
		}
		time.Sleep(8 * time.Second)
		s.expect(asked.Load() == 4+3, "a fetch for each reader, and three hedges", asked.Load())
		readers.Wait()
	})
}

func TestRanksOutliveARun(t *testing.T) {
	perform(t, 2, func(s *stage) {
		suspect, dir := s.cast(nearLine, echoHolder), s.TempDir()
		first := s.client(Config{Dir: dir})
		s.read(first, s.publish(3, large)...)
		nodetest.Must(s, first.Close())
		second := s.client(Config{Dir: dir})
		nodetest.Must(s, second.loadPeers())
		before, _ := s.standing(first, suspect)
		after, _ := s.standing(second, suspect)
		s.expect(after == before && after.Demotion != "", fmt.Sprint(before), after)
	})
}
