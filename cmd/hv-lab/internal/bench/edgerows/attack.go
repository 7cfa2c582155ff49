package edgerows

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/load"
	"github.com/hv-edge/hv-edge/edge/control"
)

const (
	attackers     = 48
	warmUp, quiet = time.Second, 5 * time.Second
	// The onset covers the header timeout, after which every server has met each kind of abuse.
	onset, sustained = 10 * time.Second, 5 * time.Second
)

func attack(ctx context.Context, suite *bench.Suite) error {
	ahead, wellAhead := map[string]float64{"nginx": 1, "HAProxy": 1}, map[string]float64{"nginx": 1, "HAProxy": 1.3}
	var measures []bench.Measure
	for _, phase := range []string{"first 10 s", "afterwards"} {
		measures = append(measures,
			bench.Measure{Unit: phase + ": honest requests a second", More: true, Targets: wellAhead},
			bench.Measure{Unit: phase + ": p99 in ms", Targets: ahead},
			bench.Measure{Unit: phase + ": % of the quiet rate", More: true, Floor: 90},
			bench.Measure{Unit: phase + ": % of its core that the server took"},
		)
	}
	return suite.Compare(ctx, bench.Comparison{
		Title: "Proxying during a handshake flood, slow lorises and garbage", Rounds: (suite.Rounds + 1) / 2,
		Measures: append(measures, bench.Measure{Unit: "honest requests that failed", Ceiling: 1}, bench.Measure{Unit: "connections that the attack made"}),
		Subjects: []bench.Subject{
			onNewSite(suite, "hv-edge", withUpstream(oursProxying), measureAttack),
			onNewSite(suite, "nginx", withUpstream(nginx(true)), measureAttack),
			onNewSite(suite, "HAProxy", withUpstream(haproxy(true)), measureAttack),
		},
	})
}

func measureAttack(s *site) (figures []float64, err error) {
	// The attack runs throughout, so that its cost to the load's core is no part of the difference.
	_, errRoute := s.World.Output("ip", "route", "add", load.Decoy.String(), "via", lab.Host4.String())
	_, errHole := s.Host.Output("ip", "route", "add", "blackhole", load.Decoy.String())
	if err := errors.Join(errRoute, errHole); err != nil {
		return nil, err
	}
	const whole = warmUp + quiet + onset + sustained
	attackReport, errAttack := s.begin(load.Job{Kind: load.Attack, Clients: attackers, For: whole, DecoyFor: warmUp + quiet})
	// Honest clients keep making connections, so they compete with the attack for those too.
	// One request in 50 waits for a connection, so the 99th percentile shows that wait.
	report, err := s.begin(load.Job{
		Kind: load.Request, First: attackers, Clients: clients, RequestsEach: 50, BodyBytes: pageBytes,
		For: whole, Splits: []time.Duration{warmUp, warmUp + quiet, warmUp + quiet + onset},
	})
	if err := errors.Join(errAttack, err); err != nil {
		return nil, err
	}
	var phases [4]struct {
		load.Result
		cpuSoFar time.Duration
	}
	for i, length := range []time.Duration{warmUp, quiet, onset, sustained} {
		time.Sleep(length)
		if phases[i].cpuSoFar, err = bench.CPUTime(s.pid); err != nil {
			return nil, err
		}
	}
	for i := range phases {
		if phases[i].Result, err = report(); err != nil {
			return nil, err
		}
	}
	before, failed := phases[1], 0
	if before.Failed > 0 {
		return nil, fmt.Errorf("before the attack: %s", before.Failure)
	}
	for i, during := range phases[2:] {
		cpu := during.cpuSoFar - phases[1+i].cpuSoFar
		failed += during.Failed
		figures = append(figures, during.Rate(), during.P99.Seconds()*1000, 100*during.Rate()/before.Rate(), 100*cpu.Seconds()/during.Took.Seconds())
	}
	connections, err := attackReport()
	if err == nil && connections.Done < attackers {
		err = errors.New("the attack did not reach the server")
	}
	return append(figures, float64(failed), float64(connections.Done)), errors.Join(err, s.bannedTheAttackers())
}

// bannedTheAttackers checks, if the server is ours, that it met every one of them.
func (s *site) bannedTheAttackers() error {
	if s.appliance == nil {
		return nil
	}
	status, err := lab.Query[control.Status](s.appliance, "status")
	if banned := status.Tables["bans_auto"].Used; err == nil && banned != attackers {
		err = fmt.Errorf("%d sources are banned, and %d attacked", banned, attackers)
	}
	return err
}
