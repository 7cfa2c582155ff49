package fair

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

func keyOf(addr string) Key {
	source := cidr.Single(netip.MustParseAddr(addr))
	return KeyOf(cidr.Subnet(source), source)
}

// anywhere gives each number an address in another network.
func anywhere(n int) Key { return keyOf(fmt.Sprintf("%d.%d.%d.1", 1+n%200, n/200%256, n/51200)) }

// site is a queue in front of an upstream with a number of workers, on a virtual clock.
type site struct {
	Queue
	workers chan struct{}
	ctx     context.Context
	tasks   sync.WaitGroup

	mu       sync.Mutex
	random   *rand.Rand
	served   int
	wasShort bool
}

func simulate(t *testing.T, name string, workers int, test func(*testing.T, *site)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			ctx, stop := context.WithCancel(t.Context())
			s := &site{workers: make(chan struct{}, workers), ctx: ctx, random: rand.New(rand.NewPCG(1, 2))}
			s.every(time.Hour, 100*time.Millisecond, func(int) {
				scarce := s.Tick(time.Now(), WhenScarce).Scarce
				s.mu.Lock()
				defer s.mu.Unlock()
				s.wasShort = s.wasShort || scarce
			})
			test(t, s)
			stop()
			s.tasks.Wait()
		})
	})
}

// every starts a task at each step, for a while.
func (s *site) every(length, step time.Duration, task func(n int)) {
	s.tasks.Go(func() {
		for n, end := 0, time.Now().Add(length); s.ctx.Err() == nil && time.Now().Before(end); n++ {
			s.tasks.Go(func() { task(n) })
			time.Sleep(step)
		}
	})
}

// around returns a time from half to one and a half times mean.
func (s *site) around(mean time.Duration) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return mean/2 + time.Duration(s.random.Int64N(int64(mean)))
}

// get returns how long it took, or an hour for a failure.
func (s *site) get(key Key, class Class, target string, work time.Duration) time.Duration {
	return s.getWithin(time.Hour, key, class, target, work)
}

// getWithin is get for a client that gives up, which does not stop the upstream.
func (s *site) getWithin(patience time.Duration, key Key, class Class, target string, work time.Duration) time.Duration {
	began, r := time.Now(), &Request{Route: RouteOf("GET", "", target)}
	if r.Key, r.Class = key, class; !s.Enter(r) {
		s.Join(began, r)
		turn := false
		select {
		case turn = <-r.Turn:
		case <-time.After(min(patience, LongestWait)):
		}
		if !turn {
			s.Leave(time.Now(), r, 0)
			return time.Hour
		}
	}
	asked, answered := time.Now(), make(chan struct{})
	s.tasks.Go(func() {
		s.workers <- struct{}{}
		time.Sleep(work)
		<-s.workers
		close(answered)
	})
	select {
	case <-answered:
	case <-time.After(patience - asked.Sub(began)):
		s.Leave(time.Now(), r, 0)
		return time.Hour
	}
	s.Leave(time.Now(), r, time.Since(asked))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.served++
	return time.Since(began)
}

// browse returns the median and the longest wait of a visitor who asks again after each answer.
func (s *site) browse(length time.Duration, work time.Duration) (median, longest time.Duration) {
	var waits []time.Duration
	for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(s.around(300 * time.Millisecond)) {
		waits = append(waits, s.get(keyOf("203.0.113.1"), Established, "/", work))
	}
	slices.Sort(waits)
	return waits[len(waits)/2], waits[len(waits)-1]
}

func (s *site) figures() (served int, wasShort bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.served, s.wasShort
}

func slug(n int) string { return fmt.Sprintf("/%c%c%c", 'a'+n%26, 'a'+n/26%26, 'a'+n/676%26) }

func TestAVisitorGetsPastAScraper(t *testing.T) {
	for _, c := range []struct {
		workers   int
		work      time.Duration
		perSecond int
		target    func(int) string
	}{
		{1, 125 * time.Millisecond, 15, func(n int) string { return fmt.Sprint("/page/", n) }},
		{4, 500 * time.Millisecond, 15, func(int) string { return "/" }},
		{4, 500 * time.Millisecond, 15, slug},
		{2, 250 * time.Millisecond, 50, slug},
		{16, 100 * time.Millisecond, 320, func(n int) string { return slug(n % 100) }},
	} {
		simulate(t, fmt.Sprint(c.workers, " workers, ", c.perSecond, " a second"), c.workers, func(t *testing.T, s *site) {
			quiet, _ := s.browse(10*time.Second, c.work)
			// What the upstream was given before anyone could know must drain first.
			const settled, measured = 10 * time.Second, 30 * time.Second
			drain := time.Duration(c.perSecond) * 2 * c.work / time.Duration(c.workers)
			if drain < settled {
				drain = 0
			}
			s.every(settled+drain+measured, time.Second/time.Duration(c.perSecond), func(n int) { s.get(anywhere(n), Stranger, c.target(n), s.around(c.work)) })
			s.browse(settled+drain-3*c.work, c.work)
			before, _ := s.figures()
			began := time.Now()
			median, longest := s.browse(measured-time.Second, c.work)
			after, _ := s.figures()
			used := float64(after-before) * float64(c.work) / float64(c.workers) / float64(time.Since(began))
			if t.Logf("median %v, longest %v, %.0f%% used, %+v", median, longest, 100*used, s.State(time.Now())); median > 3*quiet || longest > LongestWait || used < 0.9 {
				t.Errorf("the quiet median was %v", quiet)
			}
			if time.Sleep(LongestWait + Calm + 5*time.Second); s.State(time.Now()) != (State{}) {
				t.Errorf("afterwards: %+v", s.State(time.Now()))
			}
		})
	}
}

func TestSlownessWithoutAQueueIsNoPressure(t *testing.T) {
	for name, load := range map[string]func(s *site, n int){
		"slow pages":          func(s *site, n int) { s.get(anywhere(n), Stranger, "/report", s.around(3*time.Second)) },
		"slow on a fast path": func(s *site, n int) { s.get(anywhere(n), Stranger, "/", 4*time.Second) },
		"long polls": func(s *site, n int) {
			s.get(anywhere(n), Stranger, "/poll", time.Duration(n%3)*15*time.Second+time.Millisecond)
		},
		"pages of every speed": func(s *site, n int) { s.get(anywhere(n), Stranger, slug(n), s.around(time.Millisecond<<(n*7%10))) },
	} {
		simulate(t, name, 10_000, func(t *testing.T, s *site) {
			s.browse(5*time.Second, 5*time.Millisecond)
			s.every(time.Minute, 20*time.Millisecond, func(n int) { load(s, n) })
			s.browse(90*time.Second, 5*time.Millisecond)
			if _, wasShort := s.figures(); wasShort {
				t.Error("the queue engaged")
			}
		})
	}
}

// uneven returns a time like a cached page's: four in five take a twentieth of mean, and the rest nearly five times it.
func (s *site) uneven(mean time.Duration) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.random.IntN(5) > 0 {
		return mean / 20
	}
	return mean * 24 / 5
}

func TestUnevenPagesNeitherIdleTheUpstreamNorDelayAVisitor(t *testing.T) {
	const workers, work, measured = 32, 100 * time.Millisecond, time.Minute
	simulate(t, "twice the capacity", workers, func(t *testing.T, s *site) {
		s.every(20*time.Second, work, func(int) { s.get(anywhere(0), Established, "/", s.uneven(work)) })
		time.Sleep(20 * time.Second)
		s.every(10*time.Second+measured, work/workers/2, func(n int) { s.get(anywhere(n), Stranger, "/", s.uneven(work)) })
		time.Sleep(10 * time.Second)
		before, _ := s.figures()
		median, _ := s.browse(measured, work)
		after, _ := s.figures()
		if used := float64(after-before) * float64(work) / workers / float64(measured); used < 0.7 || median > 4*work {
			t.Errorf("%.0f%% used, and the visitor's median is %v", 100*used, median)
		}
	})
}

func TestARouteThatHasTurnedQuickHidesNoQueue(t *testing.T) {
	const work = 100 * time.Millisecond
	simulate(t, "beside a scraper", 4, func(t *testing.T, s *site) {
		s.browse(10*time.Second, work)
		for range 20 {
			s.get(anywhere(0), Stranger, "/search", 9*work)
		}
		s.every(time.Minute, work/8, func(n int) { s.get(anywhere(n), Stranger, "/", work) })
		s.browse(10*time.Second, work)
		s.every(50*time.Second, work/2, func(int) { s.get(anywhere(0), Established, "/search", time.Millisecond) })
		if median, _ := s.browse(50*time.Second, work); median > 4*work {
			t.Errorf("the visitor's median is %v", median)
		}
	})
}

func TestAnUpstreamThatHasSlowedByItselfIsNotHeldBack(t *testing.T) {
	for _, c := range []struct {
		name              string
		routes, perSecond int
		work              time.Duration
		draw              func(*site, time.Duration) time.Duration
	}{
		{"even pages", 1, 50, 150 * time.Millisecond, (*site).around},
		{"uneven pages", 1, 100, 150 * time.Millisecond, (*site).uneven},
		{"many routes", 400, 50, 150 * time.Millisecond, (*site).around},
		{"pages that outlast a seat", 1, 10, 2500 * time.Millisecond, (*site).around},
	} {
		for class, who := range []string{Stranger: "strangers", Established: "established visitors"} {
			simulate(t, c.name+" for "+who, 10_000, func(t *testing.T, s *site) {
				for n := range 2000 {
					s.get(anywhere(0), Established, slug(n%c.routes), 10*time.Millisecond)
				}
				// The fewest seats there can be, as after a real shortage.
				s.Queue.mu.Lock()
				s.seats, s.strainedAt = 2, time.Now()
				s.Queue.mu.Unlock()
				settled := 120*c.work + time.Minute
				s.every(settled+time.Minute, time.Second/time.Duration(c.perSecond), func(n int) {
					s.get(anywhere(n%40), Class(class), slug(n%c.routes), c.draw(s, c.work))
				})
				time.Sleep(settled)
				before, _ := s.figures()
				time.Sleep(time.Minute)
				if after, _ := s.figures(); after-before < 55*c.perSecond {
					t.Errorf("%d of %d were served in the last minute", after-before, 60*c.perSecond)
				}
			})
		}
	}
}

// learnRoutes makes that many routes known.
func (s *site) learnRoutes(routes int, work time.Duration) {
	for n := range 20 * routes {
		s.get(anywhere(0), Established, slug(n%routes), s.around(work))
	}
}

func TestAQueueBehindOneSlowPageIsNoticed(t *testing.T) {
	const routes, work = 200, 100 * time.Millisecond
	simulate(t, "as a scraper begins", 1, func(t *testing.T, s *site) {
		s.learnRoutes(routes, work)
		s.browse(10*time.Second, work)
		s.tasks.Go(func() { s.get(anywhere(1), Stranger, "/", 15*work) })
		s.every(90*time.Second, work/2, func(n int) { s.get(anywhere(n), Stranger, slug(n%routes), s.around(work)) })
		time.Sleep(time.Minute)
		if median, _ := s.browse(30*time.Second, work); median > 10*work {
			t.Errorf("the visitor's median is %v", median)
		}
	})
}

// Its delay too begins with a jump, and seems to grow, since the slowest responses come back last.
func TestASuddenSlowdownIsNotLongTakenForAQueue(t *testing.T) {
	const routes, perSecond, seconds = 200, 20, 120
	simulate(t, "thirty times as slow", 10_000, func(t *testing.T, s *site) {
		s.learnRoutes(routes, 100*time.Millisecond)
		before, _ := s.figures()
		s.every(seconds*time.Second, time.Second/perSecond, func(n int) { s.get(anywhere(n), Stranger, slug(n%routes), s.around(3*time.Second)) })
		time.Sleep(seconds*time.Second + 2*LongestWait)
		if after, _ := s.figures(); after-before < seconds*perSecond*3/4 {
			t.Errorf("%d of %d were served", after-before, seconds*perSecond)
		}
	})
}

func TestAProbeDoesNotWaitForAClientThatHasLeft(t *testing.T) {
	const work = 200 * time.Millisecond
	now, r := time.Now(), &Request{Route: 1}
	q := Queue{seats: 2, strainedAt: now, window: window{began: now}, probe: probe{on: true, unexplained: true}}
	q.baselines.add(r.Route).learn(now, work, 1)
	q.Enter(r)
	q.Join(now, r)
	if q.Leave(now, r, 0); len(q.seated) != 1 {
		t.Fatal("its seat was free while the upstream may be working")
	}
	if q.Tick(now.Add(2*work), WhenScarce); len(q.seated) != 0 {
		t.Error("its seat is still taken")
	}
}

// Under a flood, a client gets its turn just before it gives up. Its seat must not go straight to the next.
func TestClientsThatGiveUpLeaveNoBacklog(t *testing.T) {
	const workers, work = 4, 100 * time.Millisecond
	simulate(t, "three times the capacity", workers, func(t *testing.T, s *site) {
		s.browse(10*time.Second, work)
		s.every(time.Minute, work/workers/3, func(n int) { s.getWithin(3*time.Second, anywhere(n), Stranger, "/", s.around(work)) })
		time.Sleep(30 * time.Second)
		if median, _ := s.browse(30*time.Second, work); median > 10*work {
			t.Errorf("the visitor's median is %v", median)
		}
	})
}

func TestOneClientIsNoCrowd(t *testing.T) {
	simulate(t, "it overloads the upstream alone", 2, func(t *testing.T, s *site) {
		s.browse(5*time.Second, 250*time.Millisecond)
		s.every(20*time.Second, time.Second/15, func(int) { s.get(anywhere(1), Stranger, "/", 250*time.Millisecond) })
		time.Sleep(15 * time.Second)
		if state, took := s.State(time.Now()), s.get(anywhere(2), Stranger, "/", 250*time.Millisecond); !state.Scarce || state.Crowded || took > time.Second {
			t.Errorf("%+v, and another stranger waits %v", state, took)
		}
	})
}

// serve returns how many of that many turns each key got, if each asks again at once.
func serve(turns int, places ...*Place) map[Key]int {
	var l lines
	for _, p := range places {
		l.join(p)
	}
	got := map[Key]int{}
	for range turns {
		p := l.next(true)
		got[p.Key]++
		l.join(p)
		l.sweep()
	}
	return got
}

func TestTurnsGoByNetworkAndByCost(t *testing.T) {
	alone, costly := keyOf("192.0.2.1"), keyOf("198.51.100.1")
	places := []*Place{{Key: alone, cost: time.Millisecond}, {Key: costly, cost: 10 * time.Millisecond}}
	for n := range 100 {
		places = append(places, &Place{Key: keyOf(fmt.Sprintf("10.0.%d.1", n)), cost: time.Millisecond})
	}
	if got := serve(2100, places...); got[alone] < 950 || got[alone] > 1050 || got[costly] < 90 || got[costly] > 110 || got[places[2].Key] < 9 {
		t.Errorf("alone %d, costly %d, one of the hundred %d", got[alone], got[costly], got[places[2].Key])
	}
}

func TestStrangersAreNotStarved(t *testing.T) {
	stranger := keyOf("192.0.2.1")
	if got := serve(800, &Place{Key: stranger, cost: 1}, &Place{Key: anywhere(1), Class: Established, cost: 1}); got[stranger] != 100 {
		t.Errorf("%d turns of 800", got[stranger])
	}
}

func TestAFullLineTurnsAwayWhoeverHasTheMost(t *testing.T) {
	var l lines
	var last *Place
	for range mostWaiting {
		last = &Place{Key: keyOf("192.0.2.1")}
		l.join(last)
	}
	newcomer := &Place{Key: keyOf("192.0.2.2")}
	if l.join(newcomer); len(newcomer.Turn) != 0 || len(last.Turn) != 1 || <-last.Turn || l.waiting() != mostWaiting {
		t.Error("the wrong one lost its place")
	}
}
