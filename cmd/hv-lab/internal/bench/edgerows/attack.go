package edgerows

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/load"
)

const (
	// The crowd is so large that no honest client comes near a default limit.
	crowd, attackers = 512, 48
	// The onset covers the header timeout, after which every server has met each kind of abuse.
	onset = 10 * time.Second
	siege = 5 * time.Second
)

func attack(ctx context.Context, meet *bench.Meet) error {
	ahead := map[string]float64{"nginx": 1, "HAProxy": 1}
	var measures []bench.Measure
	for _, phase := range []string{"first 10 s", "afterwards"} {
		measures = append(measures,
			bench.Measure{Unit: phase + ": honest requests a second", More: true, Targets: ahead},
			bench.Measure{Unit: phase + ": p99 in ms", Targets: ahead},
			bench.Measure{Unit: phase + ": % of the quiet rate", More: true, Floor: 90},
		)
	}
	return meet.Hold(ctx, bench.Contest{
		Title: "Proxying during a handshake flood, slow lorises and garbage", Rounds: (meet.Rounds + 1) / 2,
		Measures: append(measures, bench.Measure{Unit: "honest requests that failed"}),
		Entrants: []bench.Entrant{
			afresh(meet, "hv-edge", withUpstream(oursProxying), endure),
			afresh(meet, "nginx", withUpstream(nginx(true)), endure),
			afresh(meet, "HAProxy", withUpstream(haproxy(true)), endure),
		},
	})
}

func endure(s *site) (figures []float64, err error) {
	// Honest clients keep making connections, so they compete with the attack for those too.
	honest := load.Job{Kind: load.Request, Clients: crowd, For: siege, RequestsEach: 100, BodyBytes: pageBytes}
	quiet, err := s.runCleanly(honest)
	if err != nil {
		return nil, fmt.Errorf("before the attack: %w", err)
	}
	report, err := s.begin(load.Job{Kind: load.Attack, First: crowd, Clients: attackers, For: onset + siege + time.Second/2})
	if err != nil {
		return nil, err
	}
	failed := 0
	for _, honest.For = range []time.Duration{onset, siege} {
		tally, err := s.run(honest)
		if err != nil {
			return nil, err
		}
		failed += tally.Failed
		figures = append(figures, tally.Rate(), tally.P99.Seconds()*1000, 100*tally.Rate()/quiet.Rate())
	}
	attempts, err := report()
	if err == nil && attempts.Rate() < load.AttackRate*0.9 {
		err = errors.New("the attack could not keep up its rate")
	}
	return append(figures, float64(failed)), err
}
