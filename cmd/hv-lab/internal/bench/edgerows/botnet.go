package edgerows

import (
	"cmp"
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
	botnetSize, botnetRate, botnetParts = 100_000, 1000, 4
	botnetLasts                         = botnetSize / botnetRate * time.Second
)

// botnet has no peer, since the peers lose to the far smaller crowd of the first trial.
func botnet(ctx context.Context, suite *bench.Suite) error {
	measures := []bench.Measure{{Unit: "a known visitor's failures", Ceiling: 1}, {Unit: "bans", Ceiling: 1}, {Unit: "addresses that asked"}}
	for part := 1; part <= botnetParts; part++ {
		measures = append(measures, bench.Measure{Unit: fmt.Sprintf("quarter %d: its median, times the quiet one", part), Ceiling: 3}, bench.Measure{Unit: "MiB (PSS) then"})
	}
	slow := setUp{Upstream: netip.MustParseAddrPort(lab.SlowSite), Slots: 8000}
	return suite.Compare(ctx, bench.Comparison{
		Title: "The scraper grows to 100,000 addresses in 100 s, and the upstream makes 8 pages a second", Rounds: 1,
		Measures: measures, Subjects: []bench.Subject{onNewSite(suite, "hv-edge", slow.before(oursInTrial), measureBotnet)},
	})
}

func measureBotnet(s *site) ([]float64, error) {
	const grows = browsingBefore + settlingIn
	visit := load.Job{Kind: load.Request, First: reader, Clients: 1, Stays: true, RequestsEach: 5, Pause: 100 * time.Millisecond, BodyBytes: pageBytes}
	visit.For, visit.Splits = grows+botnetLasts, []time.Duration{browsingBefore}
	for part := range botnetParts {
		visit.Splits = append(visit.Splits, grows+time.Duration(part)*botnetLasts/botnetParts)
	}
	report, errVisit := s.begin(visit)
	time.Sleep(browsingBefore)
	scrape := load.Job{Kind: load.Scrape, PerSecond: 15, Clients: botnetSize, Spread: true, For: settlingIn, BodyBytes: pageBytes}
	_, errOnset := s.begin(scrape)
	time.Sleep(settlingIn)
	scrape.PerSecond, scrape.For = botnetRate, botnetLasts
	scraped, err := s.begin(scrape)
	if err := errors.Join(errVisit, errOnset, err); err != nil {
		return nil, err
	}
	var memory [botnetParts]uint64
	for part := range memory {
		time.Sleep(botnetLasts/botnetParts - time.Second/4)
		if memory[part], err = bench.Memory(s.pid); err != nil {
			return nil, err
		}
	}
	var phases [2 + botnetParts]load.Result
	failed := 0
	for i := range phases {
		if phases[i], err = report(); err != nil || phases[i].Done == 0 {
			return nil, cmp.Or(err, errors.New("the known visitor got no page for a whole phase"))
		}
		failed += phases[i].Failed
	}
	crowd, errCrowd := scraped()
	status, err := lab.Query[control.Status](s.appliance, "status")
	figures := []float64{float64(failed), float64(status.Bans["auto"]), float64(crowd.Done + crowd.Failed)}
	for part, phase := range phases[2:] {
		figures = append(figures, phase.Median.Seconds()/phases[0].Median.Seconds(), float64(memory[part])/mib)
	}
	return figures, errors.Join(errCrowd, err)
}
