package agent

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var comparedReads = flag.Int("reads", 0, "how many reads each side of TestCompareRanking makes")

// TestCompareRanking is a benchmark in virtual time, which only a test can have.
func TestCompareRanking(t *testing.T) {
	if *comparedReads == 0 {
		t.Skip("give -reads")
	}
	for name, emptyShare := range map[string]int{"full": 0, "half empty": 50} {
		t.Run(name, func(t *testing.T) { perform(t, 0, func(s *stage) { s.compare(*comparedReads, emptyShare) }) })
	}
}

func (s *stage) compare(reads, emptyShare int) {
	dice := nodetest.NewRandom()
	bad := []conduct{slowLoris, idlePacer, busyFiller, bytePadder, withholding(func(item wire.Hash) bool { return item[31]%4 == 0 })}
	for i := range 50 {
		l := line{rtt: time.Duration(10+dice.IntN(190)) * time.Millisecond, rate: float64((1 + dice.IntN(10)) << 20), loss: float64(i%3) / 200}
		if i%5 == 4 {
			s.cast(l, bad[i/5%len(bad)])
		} else {
			s.cast(l, conduct{})
		}
	}
	full := reads * (100 - emptyShare) / 100
	items := slices.Concat(s.publish(full*7/10, 8<<10), s.publish(full/4, 64<<10), s.publish(full/20, 512<<10), s.publish(reads-full, 0))
	dice.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })

	run := func(side string, settings rank.Settings) (p99 time.Duration, requests float64) {
		a, before := s.client(Config{Ranking: settings}), s.requests.Load()
		var times []time.Duration
		failed := 0
		for _, l := range items {
			began := time.Now()
			c, err := a.open(s.Context(), l, false)
			times = append(times, time.Since(began).Round(time.Millisecond))
			if _, published := s.posts.Load(l.ID); err != nil || published && len(c.posts) == 0 {
				failed++
			}
			time.Sleep(time.Second)
		}
		nodetest.Must(s, a.Wait(s.Context()))
		slices.Sort(times)
		demoted := map[bool]int{}
		for _, actor := range s.actors {
			if a.ranks.Demoted(actor.ID) {
				demoted[actor.send != nil]++
			}
		}
		p99, requests = times[len(times)*99/100], float64(s.requests.Load()-before)/float64(len(times))
		s.Logf("%-3s p50 %v, p90 %v, p99 %v, %.2f requests a read, %d failed; demoted: %d bad, %d honest",
			side, times[len(times)/2], times[len(times)*9/10], p99, requests, failed, demoted[true], demoted[false])
		return p99, requests
	}
	slow, fewer := run("off", rank.Settings{Off: true})
	fast, more := run("on", rank.Settings{})
	s.Logf("p99 %.1f times lower, for %+.1f%% requests", slow.Seconds()/fast.Seconds(), 100*(more/fewer-1))
}
