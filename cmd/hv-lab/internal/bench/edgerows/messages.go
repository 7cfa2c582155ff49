package edgerows

import (
	"context"
	"errors"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/load"
	"github.com/hv-edge/hv-edge/edge/control"
)

// messages counts what the worker tells the enforcer while it serves sources that it has met before.
func messages(ctx context.Context, suite *bench.Suite) error {
	measure := func(s *site) ([]float64, error) {
		job := load.Job{Kind: load.Request, Clients: clients, For: 200 * time.Millisecond, BodyBytes: pageBytes}
		_, errFirst := s.runWithoutFailure(job)
		before, errBefore := lab.Query[control.Status](s.appliance, "status")
		job.For = turnLength
		result, err := s.runWithoutFailure(job)
		after, errAfter := lab.Query[control.Status](s.appliance, "status")
		first, later := before.Counters["worker_messages"].Total, after.Counters["worker_messages"].Total
		return []float64{float64(first), float64(later - first), float64(result.Done)}, errors.Join(errFirst, errBefore, err, errAfter)
	}
	return suite.Compare(ctx, bench.Comparison{
		Title: "Messages from the worker to the enforcer", Rounds: 3,
		Measures: []bench.Measure{{Unit: "as 64 sources become known"}, {Unit: "in their next second", Ceiling: 1}, {Unit: "requests in that second"}},
		Subjects: []bench.Subject{onNewSite(suite, "hv-edge", withUpstream(oursProxying), measure)},
	})
}
