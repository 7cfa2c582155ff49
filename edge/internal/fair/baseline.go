package fair

import (
	"hash/fnv"
	"time"
)

const (
	mostRoutes = 512
	// A response that often takes this long is waiting for something, and says nothing about load.
	longPoll = 5 * time.Second
	// Less lateness than this is not worth a queue.
	slack = 20 * time.Millisecond
	// Under rising load, a baseline takes about this long to follow.
	learningTime = 5 * time.Minute
	// A route that has no baseline at all is taken to cost this.
	unknownCost = 10 * time.Millisecond
)

// Route stands for the requests that are likely to cost the same.
type Route uint64

// RouteOf leaves out digits and the values in a query.
func RouteOf(method, host, target string) Route {
	var plain [128]byte
	text, inValue := append(append(plain[:0], method[:min(len(method), 4)]...), host[:min(len(host), 32)]...), false
	for i := 0; i < len(target) && len(text) < len(plain); i++ {
		c := target[i]
		if inValue = c == '=' || inValue && c != '&'; !inValue && (c < '0' || c > '9') {
			text = append(text, c)
		}
	}
	hash := fnv.New64a()
	hash.Write(text)
	return Route(hash.Sum64())
}

// baseline is how a route behaves while the upstream is quiet.
type baseline struct {
	mean, deviation time.Duration
	// recent is the mean of the latest responses, quiet or not.
	recent time.Duration
	// guessed is the part of mean that comes from probes of other routes.
	guessed time.Duration
	// load is how many requests the upstream usually has.
	load              float64
	samples, unqueued int
	// probed counts the samples of the latest probe.
	probed    int
	learnedAt time.Time
}

// cost is the work behind a response. A route that has turned quick must not hide the others' lateness.
// Only means are compared: capping each response by its latency would undercount a route whose times vary.
func (b *baseline) cost() time.Duration { return min(b.mean, b.recent) }

func (b *baseline) isLongPoll() bool { return b.mean+2*b.deviation >= longPoll }

func (b *baseline) lateAbove() time.Duration { return 2*b.mean + 4*b.deviation + slack }

// explains reports whether a queue can account for a latency: it grows step by step from the recent
// delay, and is no longer than those ahead would take. If not, the page is just slow.
func (b *baseline) explains(latency, typical, recent time.Duration, load int) bool {
	step := max(b.mean+2*b.deviation, typical)
	return latency <= min(2*time.Duration(load+1)*step, 2*recent+4*step)+slack
}

func (b *baseline) usual(load int) bool { return float64(load) <= 1.25*b.load+0.5 }

// learn follows a sample that no queue has touched quickly, and any other slowly.
func (b *baseline) learn(now time.Time, latency time.Duration, load int) {
	if b.samples++; b.samples == 1 {
		b.mean, b.recent, b.deviation, b.load, b.learnedAt = latency, latency, latency/4, float64(load), now
		return
	}
	// A young route may have been first seen behind others.
	if b.samples < 16 && float64(load) < b.load {
		b.mean, b.load, b.unqueued = min(b.mean, latency), float64(load), 0
	}
	weight := min(1.0/8, float64(now.Sub(b.learnedAt))/float64(learningTime))
	if b.load, b.learnedAt = b.load+weight*(float64(load)-b.load), now; b.usual(load) {
		b.unqueued++
		weight = 1 / float64(min(1+b.unqueued, 16))
	} else {
		latency = min(latency, b.lateAbove())
	}
	b.move(latency, weight)
}

func (b *baseline) move(latency time.Duration, weight float64) {
	b.deviation += time.Duration(weight * float64((latency-b.mean).Abs()-b.deviation))
	b.mean += time.Duration(weight * float64(latency-b.mean))
	b.guessed -= time.Duration(weight * float64(b.guessed))
}

// avoidLongPoll keeps a mere change of speed from freeing a route of the need for a seat.
func (b *baseline) avoidLongPoll() {
	b.deviation = max(0, min(b.deviation, (longPoll-1-b.mean)/2))
}

// baselines holds one for each route, and one for the routes that are new.
type baselines struct {
	byRoute map[Route]*baseline
	other   baseline
}

func (all *baselines) of(route Route) *baseline {
	if b := all.byRoute[route]; b != nil {
		return b
	}
	return &all.other
}

// guess applies what a probe has found to the routes that it missed. It shortens only what it has lengthened.
func (all *baselines) guess(factor float64) {
	for _, b := range all.byRoute {
		if b.probed > 0 || b.isLongPoll() {
			continue
		}
		change := max(-b.guessed, min(time.Duration((factor-1)*float64(b.mean)), max(0, longPoll/2-b.mean)))
		if b.mean, b.guessed = b.mean+change, b.guessed+change; change > 0 {
			b.recent = max(b.recent, b.mean)
			b.avoidLongPoll()
		}
	}
}

func (all *baselines) add(route Route) *baseline {
	if all.byRoute == nil {
		all.byRoute = map[Route]*baseline{}
	}
	// Of a few at random, the least used gives way.
	if victim, tried := Route(0), 0; len(all.byRoute) >= mostRoutes {
		for r, b := range all.byRoute {
			if tried == 0 || b.samples < all.byRoute[victim].samples {
				victim = r
			}
			if tried++; tried == 4 {
				break
			}
		}
		delete(all.byRoute, victim)
	}
	all.byRoute[route] = new(baseline)
	return all.byRoute[route]
}
