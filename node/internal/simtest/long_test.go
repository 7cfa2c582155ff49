package simtest

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/agent"
	"github.com/hv-edge/hv-edge/node/internal/member"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var (
	long  = flag.Bool("long", false, "run the simulations that are too slow for every run")
	chart = flag.String("chart", "", "write the chart of caches against demand to this `file`")
)

func needLong(t *testing.T) {
	if !*long {
		t.Skip("is slow: run it with -long")
	}
}

// slowly has routine calls come far less often than a real node's, since they are nearly all of the cost.
var slowly = Options{Config: member.Config{Round: 24 * time.Hour, Tick: 72 * time.Hour}}

func TestThirtyDaysOfChurnLoseNoPost(t *testing.T) {
	needLong(t)
	const rounds, third = 10, (size + 2) / 3
	for _, leaving := range []string{"killed", "drained"} {
		t.Run(leaving, func(t *testing.T) {
			simulate(t, size, slowly, func(w *world) {
				posts, began := w.publish(300), time.Now()
				for round := range rounds {
					w.dice.Shuffle(size, func(i, j int) { w.hosts[i], w.hosts[j] = w.hosts[j], w.hosts[i] })
					for i := range third {
						if h := w.hosts[0]; leaving == "drained" {
							if p := w.drain(h); p.Placed != p.Buckets {
								w.Errorf("a drain left %v", p.Unplaced)
							}
						}
						w.killAndWatch(w.hosts[0], posts)
						w.start(w.identity())
						time.Sleep(time.Until(began.Add(30 * 24 * time.Hour / (rounds * third) * time.Duration(round*third+i+1))))
					}
					w.equal("posts that no keeper has", len(w.lost(posts)), 0)
					w.Logf("after round %d, %d of %d posts lack one of their three copies", round+1, w.short(posts), len(posts))
				}
				w.readEach(posts)
			})
		})
	}
}

// killAndWatch lets the hosts that shared a post with the victim ping their fellow keepers a
// minute later, as they would each minute. The pings that would find nothing are left out.
func (w *world) killAndWatch(victim host, posts []published) {
	watchers := map[host]bool{}
	for _, p := range posts {
		if len(w.holders([]host{victim}, p)) > 0 {
			for _, h := range w.holders(w.hosts, p) {
				watchers[h] = true
			}
		}
	}
	delete(watchers, victim)
	w.kill(victim)
	time.Sleep(time.Minute)
	for h := range watchers {
		h.Repair.Watch(w.Context())
	}
}

// lost returns the posts that none of their keepers has.
func (w *world) lost(posts []published) []published {
	return slices.DeleteFunc(slices.Clone(posts), func(p published) bool { return len(w.holders(w.keepers(p.location), p)) > 0 })
}

func (w *world) readEach(posts []published) {
	reader := w.anyClient()
	for _, p := range posts {
		found := false
		for entry, err := range reader.Read(w.Context(), p.location.Type, p.location.Base, time.UnixMilli(int64(p.location.Start))) {
			found = found || err == nil && entry.ID == p.id
		}
		if !found {
			w.Errorf("a reader misses a post that %d keepers have", len(w.holders(w.keepers(p.location), p)))
		}
	}
}

func TestAThirdKilledAtOnceLosesOnlyPostsWithNoKeeperLeft(t *testing.T) {
	needLong(t)
	// The intervals are those of the main network.
	simulate(t, size, Options{Config: member.Config{Tick: time.Minute}}, func(w *world) {
		posts := w.publish(1000)
		w.dice.Shuffle(size, func(i, j int) { w.hosts[i], w.hosts[j] = w.hosts[j], w.hosts[i] })
		w.kill(w.hosts[:(size+2)/3]...)
		left := slices.DeleteFunc(slices.Clone(posts), func(p published) bool { return len(w.holders(w.hosts, p)) == 0 })
		minutes := 0
		for ; w.short(left) > 0 && minutes < 30; minutes++ {
			time.Sleep(time.Minute)
		}
		w.Logf("%d of %d posts lost every keeper; the others were repaired in %d min", len(posts)-len(left), len(posts), minutes)
		w.equal("other posts that a keeper lacks", w.short(left), 0)
		w.readEach(left)
	})
}

func TestCachesFollowDemand(t *testing.T) {
	needLong(t)
	simulate(t, size, slowly, func(w *world) {
		tag, l := w.tag(w.untied)
		p, readers := w.post(w.anyClient(), tag)[1], make([]*agent.Agent, 180)
		for i := range readers {
			readers[i] = w.anyClient()
		}
		rates := []int{1, 3, 10, 30, 100, 300, 100, 30, 10, 3, 1}
		var loads []load
		for _, rate := range rates {
			// Each reader comes back once its own copy has lapsed.
			read := func(turn int) []wire.Hash { return w.read(readers[turn%max(3, rate*3/5)], l) }
			w.demand(p, read, rate, 10*time.Minute)
			loads = append(loads, w.demand(p, read, rate, 10*time.Minute))
			w.Logf("%3d reads a minute: %+v", rate, loads[len(loads)-1])
		}
		if peak, last := loads[len(loads)/2], loads[len(loads)-1]; peak.busiest > 1.0/3 || peak.keepers > 0.2 || last.keepers < 0.9 || last.caches > 0 {
			w.Errorf("at the peak %+v, and afterwards %+v", peak, last)
		}
		if *chart != "" {
			nodetest.Must(w, os.WriteFile(*chart, drawLoads(rates, loads), 0o644))
		}
	})
}

func drawLoads(rates []int, loads []load) []byte {
	const left, step, top, height = 70, 60, 60, 200
	svg := []byte(`<svg xmlns="http://www.w3.org/2000/svg" width="720" height="330" font-family="sans-serif" font-size="12" text-anchor="middle">` + "\n")
	add := func(format string, args ...any) { svg = fmt.Appendf(svg, format+"\n", args...) }
	add(`<rect width="720" height="330" fill="white"/><text x="360" y="20" font-size="14">Share of one bucket's reads, as demand rises and falls</text>`)
	for percent := 0; percent <= 100; percent += 25 {
		y := top + height - height*percent/100
		add(`<path d="M%d %dh%d" stroke="#ddd"/><text x="40" y="%d">%d%%</text>`, left, y, step*(len(rates)-1), y+4, percent)
	}
	add(`<text x="30" y="285">reads/min</text><text x="30" y="305">caches</text>`)
	for i, rate := range rates {
		add(`<text x="%d" y="285">%d</text><text x="%[1]d" y="305">%[3]d</text>`, left+step*i+8, rate, loads[i].caches)
	}
	for n, line := range []struct {
		name, colour string
		share        func(load) float64
	}{
		{"reach a keeper", "#c0392b", func(l load) float64 { return l.keepers }},
		{"reach the busiest node", "#2471a3", func(l load) float64 { return l.busiest }},
	} {
		var points []string
		for i, l := range loads {
			points = append(points, fmt.Sprintf("%d,%.0f", left+step*i, top+height*(1-line.share(l))))
		}
		add(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/><text x="%d" y="42" fill="%[2]s">%[4]s</text>`,
			strings.Join(points, " "), line.colour, 280+160*n, line.name)
	}
	add("</svg>")
	return svg
}
