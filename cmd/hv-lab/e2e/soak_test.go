package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

var soakFor = flag.Duration("soak", 0, "how long the soak test runs")

// Every table is small or forgets quickly, so that it is as full as it gets by the first reading.
const soakSettings = `
[host]
sweep_every = "1s"
forget_after = "2s"
ladder_decay = "2s"
[limits]
ladder = ["1s"]
soft_ban = "1s"
handshake_timeout = "2s"
header_timeout = "2s"
[node]
quota = "1MiB"
post_cache = "1MiB"
feedback_cache = "1MiB"
`

// footprint is what a daemon holds.
type footprint struct {
	goroutines, descriptors, heapKiB, residentKiB int
}

func TestSoak(t *testing.T) {
	const rounds, warmRounds = 5, 2
	if *soakFor == 0 {
		t.Skip("needs -soak, as in make soak")
	}
	for name, upstream := range map[string]bool{"node": false, "upstream": true} {
		t.Run(name, func(t *testing.T) {
			var r *rig
			if upstream {
				r = beforeSite(t, soakSettings)
			} else {
				r = started(t, soakSettings)
			}
			var warm, last footprint
			for round := range rounds {
				last = r.soak(*soakFor/rounds, upstream)
				t.Logf("round %d: %+v, after %d connections, %d requests and %d automatic bans", round+1, last, r.total("admitted"), r.total("requests"), r.total("bans"))
				if round < warmRounds {
					warm = footprint{last.goroutines, last.descriptors, max(warm.heapKiB, last.heapKiB), max(warm.residentKiB, last.residentKiB)}
				}
			}
			// The margins are for what comes and goes at rest, and for the collector's rhythm.
			if last.goroutines > warm.goroutines+3 || last.descriptors > warm.descriptors+3 ||
				last.heapKiB > warm.heapKiB+2<<10 || last.residentKiB > warm.residentKiB+8<<10 {
				t.Errorf("grew from %+v to %+v", warm, last)
			}
			if status := r.report(); !status.Healthy || status.Counters["bans"].Total == 0 || status.Counters["dropped_packets"].Total == 0 {
				t.Errorf("status: %+v", status)
			}
		})
	}
}

// soak loads the daemon for a while, and waits until it has given back every slot.
// Memory is the least that it had in the load's second half, and the rest is read at rest.
func (r *rig) soak(length time.Duration, upstream bool) footprint {
	var stops []func()
	r.inEachFamily(func(s familyRig) { stops = append(stops, s.honestLoad(upstream), s.abusiveLoad()) })
	list := r.saveList("soak", "203.0.113.0/25\n")
	commands := []string{
		"ban 203.0.113.200 --for 1s", "status", "conns", "bans", "reload", "lists import --name soak " + list,
		"allow add 203.0.113.201 --for 1s", "why 203.0.113.200", "lists remove soak", "top",
	}
	stops = append(stops, r.repeatedly(0, func(context.Context, int) {
		// Whole turns, so that the next round finds no list.
		for _, line := range commands {
			if _, err := r.Appliance.Run(strings.Fields(line)...); err != nil {
				r.Error(err)
			}
			time.Sleep(200 * time.Millisecond)
		}
	}))
	time.Sleep(length / 2)
	f := footprint{heapKiB: math.MaxInt, residentKiB: math.MaxInt}
	for end := time.Now().Add(length / 2); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		f.heapKiB, f.residentKiB = min(f.heapKiB, r.metric("go_memstats_heap_alloc_bytes")>>10), min(f.residentKiB, r.residentBytes()>>10)
	}
	for _, stop := range stops {
		stop()
	}
	defer func() {
		if r.Failed() {
			conns, _ := r.Appliance.Run("conns")
			r.Logf("still held: %+v\n%s", r.report().Tables, conns)
		}
	}()
	familyRig{rig: r}.until("every slot is free", func() bool {
		status := r.report()
		tables, bans := status.Tables, status.Tables["bans_auto"].Used
		// The upstream answers the abusers too, so they become known, and their soft bans are remembered for an hour.
		if upstream {
			bans = status.Bans["auto"]
		}
		return tables["connections"].Used+tables["delayed_requests"].Used+tables["body_bytes"].Used+tables["bans_manual"].Used+bans == 0
	})
	f.goroutines, f.descriptors = r.metric("go_goroutines"), r.descriptors()
	return f
}

func (r *rig) metric(name string) int {
	r.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: r.lab.Host.Dialer(netip.Addr{})}}
	response, err := client.Get("http://127.0.0.1:9477/metrics")
	check(r.T, err)
	defer response.Body.Close()
	scraped, err := io.ReadAll(response.Body)
	check(r.T, err)
	found := regexp.MustCompile(`(?m)^` + name + ` (.*)$`).FindSubmatch(scraped)
	if found == nil {
		r.Fatalf("no metric %s", name)
	}
	value, err := strconv.ParseFloat(string(found[1]), 64)
	check(r.T, err)
	return int(value)
}

func (s familyRig) crowd(subnet, size int) (crowd []*lab.Visitor) {
	for i := range size {
		crowd = append(crowd, s.at(subnet, 1+i))
	}
	return crowd
}

// honestLoad makes each call on a new connection, and expects every one to be served.
func (s familyRig) honestLoad(upstream bool) (stop func()) {
	crowd := s.crowd(1, 50)
	return s.repeatedly(40*time.Millisecond, func(_ context.Context, i int) {
		v := crowd[i%len(crowd)]
		var err error
		switch {
		case upstream && i%4 == 0:
			err = echoOverWebSocket(s.Context(), v)
		case upstream:
			err = s.browse(v, 1+i%3)
		case i%4 == 0 && !s.ipv6:
			_, err = post(s.Context(), v)
		default:
			err = v.Ping(s.Context())
		}
		if err != nil {
			s.Errorf("%v: %v", v.Addr, err)
		}
	})
}

// abusiveLoad runs each kind of abuse in turn, from one address after another.
func (s familyRig) abusiveLoad() (stop func()) {
	crowd := s.crowd(2, 20)
	return s.repeatedly(0, func(ctx context.Context, i int) {
		v := crowd[i%len(crowd)]
		ctx, cancel := context.WithTimeout(ctx, 2500*time.Millisecond)
		defer cancel()
		[]func(context.Context){v.Flood, v.SendGarbage, v.SlowLoris}[i%3](ctx)
	})
}

// browse fetches a page and uploads a file over one version of HTTP, and hangs up.
func (s familyRig) browse(v *lab.Visitor, major int) error {
	b := s.browser(v, major)
	defer b.close()
	p, err := b.fetch("/")
	if err == nil && p.status != http.StatusOK {
		err = fmt.Errorf("status %d", p.status)
	}
	if err != nil {
		return err
	}
	response, err := b.client.Post(b.base+"/upload", "", io.LimitReader(zeros{}, 8<<10))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if arrived, err := io.ReadAll(response.Body); string(arrived) != fmt.Sprint(8<<10) {
		return errors.Join(fmt.Errorf("%q bytes of an upload arrived", arrived), err)
	}
	return nil
}
