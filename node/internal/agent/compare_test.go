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

var comparedReads = flag.Int("reads", 200, "how many reads each side of TestCompareRanking makes")

// TestCompareRanking reads the same buckets with ranking off and on, where a fifth
// of the servers misbehave. Times are virtual. With -v it prints its figures.
func TestCompareRanking(t *testing.T) {
	if testing.Short() {
		t.Skip("moves megabytes")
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

	run := func(side string, settings rank.Settings) (p90, p99 time.Duration, requests float64) {
		a, before := s.client(Config{Ranking: settings}), s.requests.Load()
		var times []time.Duration
		failed := 0
		for _, l := range items {
			began := time.Now()
			c, err := a.open(s.Context(), l, straight)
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
		p90, p99, requests = times[len(times)*9/10], times[len(times)*99/100], float64(s.requests.Load()-before)/float64(len(times))
		s.Logf("%-3s p50 %v, p90 %v, p99 %v, %.2f requests a read, %d failed; demoted: %d bad, %d honest",
			side, times[len(times)/2], p90, p99, requests, failed, demoted[true], demoted[false])
		s.expect(failed == 0, "no failed read with ranking "+side, failed)
		s.expect(demoted[false] == 0, "no honest server demoted", demoted[false])
		s.expect(settings.Off || demoted[true] > 0, "some bad server demoted", demoted[true])
		return p90, p99, requests
	}
	p90Off, p99Off, requestsOff := run("off", rank.Settings{Off: true})
	p90On, p99On, requestsOn := run("on", rank.Settings{})
	s.Logf("p99 %.1f times lower, for %+.1f%% requests", p99Off.Seconds()/p99On.Seconds(), 100*(requestsOn/requestsOff-1))
	// In a short run, the p99 is set by the first reads, before any server has been measured.
	s.expect(p90On < p90Off*4/5, "ranking to cut a fifth from the p90 of "+p90Off.String(), p90On)
	s.expect(requestsOn < 1.05*requestsOff, "hedging to add under 5% to the requests", requestsOn/requestsOff)
}
