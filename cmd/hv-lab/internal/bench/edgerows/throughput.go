package edgerows

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/load"
)

// Many short turns follow a machine's changing speed better than a few long ones.
const (
	turnLength    = time.Second
	turnsPerRound = 3
	clients       = 64
)

// throughputTest is a comparison of servers that stay up, and take turns at one job.
type throughputTest struct {
	title, unit, headline string
	job                   load.Job
	// target is our aim against the first peer.
	target float64
}

type namedServer struct {
	name  string
	start server
}

func serveTLS(ctx context.Context, suite *bench.Suite) (err error) {
	for _, r := range []throughputTest{
		{title: "TLS keep-alive requests, HTTP/1.1", unit: "requests", headline: "Keep-alive requests through the guard"},
		{title: "TLS keep-alive requests, HTTP/2", unit: "requests", job: load.Job{Protocol: load.HTTP2}},
		{title: "New TLS connections, with one request each", unit: "connections", job: load.Job{RequestsEach: 1}},
	} {
		r.target, r.job.BodyBytes = 0.9, len(load.Greeting)
		err = errors.Join(err, r.compare(ctx, suite, namedServer{"hv-edge", ours("")}, namedServer{"a bare Go server", bare}))
	}
	return err
}

func (r throughputTest) compare(ctx context.Context, suite *bench.Suite, servers ...namedServer) (err error) {
	// The load may be the slower side, which would hide a difference, so the target holds for CPU time too.
	targets := map[string]float64{}
	if r.target > 0 {
		targets[servers[1].name] = r.target
	}
	comparison := bench.Comparison{Title: r.title, Rounds: suite.Rounds * turnsPerRound, Measures: []bench.Measure{
		{Unit: r.unit + " a second", More: true, Targets: targets, Headline: r.headline},
		{Unit: "µs of the server's CPU each", Targets: targets},
	}}
	for _, named := range servers {
		s, failure := open(ctx, suite, named.start)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		job := r.job
		job.Kind, job.Clients, job.For = load.Request, cmp.Or(job.Clients, clients), turnLength
		comparison.Subjects = append(comparison.Subjects, bench.Subject{Name: named.name, Run: func(context.Context) ([]float64, error) {
			// With new addresses in each turn, no client comes near a default limit.
			job.First += job.Clients
			return s.throughput(job)
		}})
	}
	return suite.Compare(ctx, comparison)
}

// throughput returns the job's requests a second, and the server's CPU microseconds for each.
func (s *site) throughput(job load.Job) ([]float64, error) {
	before, errBefore := bench.CPUTime(s.pid)
	result, err := s.runWithoutFailure(job)
	after, errAfter := bench.CPUTime(s.pid)
	return []float64{result.Rate(), float64((after - before).Microseconds()) / float64(result.Done)}, errors.Join(errBefore, err, errAfter)
}
