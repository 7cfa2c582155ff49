package edgerows

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/load"
	"github.com/hv-edge/hv-edge/edge/control"
)

const (
	browsingBefore, settlingIn, underCrowd = 10 * time.Second, 10 * time.Second, 8 * time.Second
	// These clients are far from the crowd's.
	reader, newcomers = 60_000, 61_000
)

// trial is a crowd in which no address breaks a limit.
type trial struct {
	title string
	crowd load.Job
	setUp setUp
	// path is what visitors ask for.
	path string
}

func crowds(ctx context.Context, suite *bench.Suite) (err error) {
	slow := setUp{Upstream: netip.MustParseAddrPort(lab.SlowSite), Slots: 8000}
	queued, fewFiles, fewSlots := slow, slow, slow
	queued.Queue, fewFiles.openFiles, fewSlots.Slots = 4, 8192, 2000
	for _, t := range []trial{
		{"A scraper asks for 15 pages a second, and the upstream makes 8", load.Job{Kind: load.Scrape, PerSecond: 15, Clients: 100_000, Spread: true}, queued, "/"},
		{"One address holds 4,500 long polls", load.Job{Kind: load.Poll, Clients: 4500}, fewFiles, "/quick"},
		{"2,000 addresses upload slowly, against 2,000 slots", load.Job{Kind: load.Trickle, Clients: 2000, Path: "/quick"}, fewSlots, "/quick"},
		{"2,000 addresses ask 10 times a second each", load.Job{Kind: load.Request, Clients: 2000, Pause: 100 * time.Millisecond}, setUp{Upstream: upstream, Slots: 8000}, "/"},
	} {
		err = errors.Join(err, suite.Compare(ctx, bench.Comparison{
			Title: t.title, Rounds: 1,
			Measures: []bench.Measure{
				{Unit: "a known visitor's quiet median in ms"}, {Unit: "from 10 s after the onset, times that", Ceiling: 3},
				{Unit: "its failures then", Ceiling: 1}, {Unit: "% of new visitors without a browser served within those 8 s", More: true},
				{Unit: "MiB (PSS) at the end"}, {Unit: "bans"},
			},
			Subjects: []bench.Subject{
				onNewSite(suite, "hv-edge", t.setUp.before(oursInTrial), t.measure),
				onNewSite(suite, "HAProxy", t.setUp.before(haproxy(true)), t.measure),
				onNewSite(suite, "nginx", t.setUp.before(nginx(true)), t.measure),
			},
		}))
	}
	return errors.Join(err, suite.Compare(ctx, bench.Comparison{
		Title: "An honest crowd asks for twice what the upstream can make", Rounds: 1,
		Measures: []bench.Measure{{Unit: "% of its capacity that is served", More: true, Floor: 90}},
		Subjects: []bench.Subject{
			onNewSite(suite, "hv-edge", queued.before(oursInTrial), honestCrowd), onNewSite(suite, "HAProxy", queued.before(haproxy(true)), honestCrowd),
		},
	}))
}

func oursInTrial(ctx context.Context, s *site) error {
	return ours(fmt.Sprintf("upstream = 'http://%v'\nhost = {connections = %d}", s.Upstream, s.Slots))(ctx, s)
}

// before starts the upstream that u names, and then the front.
func (u setUp) before(front server) server {
	return func(ctx context.Context, s *site) error {
		if s.setUp = u; u.Upstream == upstream {
			return withUpstream(front)(ctx, s)
		}
		return errors.Join(s.ServeSlowSite(), front(ctx, s))
	}
}

func (t trial) measure(s *site) ([]float64, error) {
	visit := load.Job{Kind: load.Request, First: reader, Clients: 1, Stays: true, RequestsEach: 5, Pause: 100 * time.Millisecond, Path: t.path, BodyBytes: pageBytes}
	visit.For, visit.Splits = browsingBefore+settlingIn+underCrowd, []time.Duration{browsingBefore, browsingBefore + settlingIn}
	report, errVisit := s.begin(visit)
	time.Sleep(browsingBefore)
	t.crowd.For, t.crowd.BodyBytes = settlingIn+underCrowd, pageBytes
	_, errCrowd := s.begin(t.crowd)
	time.Sleep(settlingIn)
	arrivals, err := s.begin(load.Job{Kind: load.Scrape, First: newcomers, Clients: 100, PerSecond: 1, For: underCrowd, Path: t.path, BodyBytes: pageBytes})
	if err := errors.Join(errVisit, errCrowd, err); err != nil {
		return nil, err
	}
	time.Sleep(underCrowd - time.Second)
	memory, errMemory := bench.Memory(s.pid)
	var phases [3]load.Result
	for i := range phases {
		if phases[i], err = report(); err != nil {
			return nil, err
		}
	}
	fresh, err := arrivals()
	var status control.Status
	if s.appliance != nil && err == nil {
		status, err = lab.Query[control.Status](s.appliance, "status")
	}
	quiet, late := phases[0].Median, phases[2].Median
	return []float64{
		quiet.Seconds() * 1000, late.Seconds() / quiet.Seconds(), float64(phases[2].Failed),
		100 * float64(fresh.Done) / float64(fresh.Done+fresh.Failed), float64(memory) / mib, float64(status.Bans["auto"]),
	}, errors.Join(errMemory, err)
}

func honestCrowd(s *site) ([]float64, error) {
	const capacity = 8
	report, err := s.begin(load.Job{Kind: load.Scrape, PerSecond: 2 * capacity, Clients: 200, Spread: true, For: 20 * time.Second, BodyBytes: pageBytes})
	if err != nil {
		return nil, err
	}
	result, err := report()
	return []float64{100 * result.Rate() / capacity}, err
}
