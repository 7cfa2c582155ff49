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
	kib, mib    = 1 << 10, 1 << 20
	settling    = 2 * time.Second
	idleClients = 4000
)

func memory(ctx context.Context, suite *bench.Suite) error {
	return errors.Join(
		suite.Compare(ctx, idleMemory(suite, load.HTTP1, 16.5)),
		suite.Compare(ctx, idleMemory(suite, load.HTTP2, 24)),
	)
}

func manySources(ctx context.Context, suite *bench.Suite) error {
	return suite.Compare(ctx, bench.Comparison{
		Title: "Memory (PSS) as sources connect, each once", Rounds: 1,
		Measures: []bench.Measure{
			{Unit: "MiB after 250,000"}, {Unit: "MiB after 1,000,000"}, {Unit: "bytes for each of the last 750,000", Ceiling: 8},
		},
		Subjects: []bench.Subject{onNewSite(suite, "hv-edge", ours(""), millionSources)},
	})
}

func (s *site) resident() (float64, error) {
	time.Sleep(settling)
	bytes, err := bench.Memory(s.pid)
	return float64(bytes), err
}

func idleMemory(suite *bench.Suite, protocol load.Protocol, mostKiB float64) bench.Comparison {
	measure := func(s *site) ([]float64, error) {
		before, errBefore := s.resident()
		_, err := s.runWithoutFailure(load.Job{Kind: load.Idle, Clients: idleClients, For: time.Minute, Protocol: protocol, BodyBytes: len(load.Greeting)})
		after, errAfter := s.resident()
		return []float64{before / mib, (after - before) / idleClients / kib}, errors.Join(errBefore, err, errAfter)
	}
	return bench.Comparison{
		Title: "Memory of all processes (PSS), " + string(protocol), Rounds: 3,
		Measures: []bench.Measure{{Unit: "MiB with no connection", Ceiling: 70}, {Unit: "KiB for each idle connection", Ceiling: mostKiB}},
		Subjects: []bench.Subject{onNewSite(suite, "hv-edge", ours(""), measure), onNewSite(suite, "bare Go server", bare, measure)},
	}
}

func millionSources(s *site) ([]float64, error) {
	const some, all = 250_000, 1_000_000
	var sizes []float64
	for _, job := range []load.Job{{Clients: some}, {First: some, Clients: all - some}} {
		job.Kind, job.For = load.Visit, 5*time.Minute
		_, err := s.runWithoutFailure(job)
		size, errSize := s.resident()
		if err := errors.Join(err, errSize); err != nil {
			return nil, err
		}
		sizes = append(sizes, size)
	}
	status, err := lab.Query[control.Status](s.appliance, "status")
	if admitted := status.Counters["admitted"].Total; err == nil && admitted < all*0.99 {
		err = fmt.Errorf("only %d sources were admitted", admitted)
	}
	return []float64{sizes[0] / mib, sizes[1] / mib, (sizes[1] - sizes[0]) / (all - some)}, err
}
