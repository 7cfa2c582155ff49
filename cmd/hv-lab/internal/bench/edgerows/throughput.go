package edgerows

import (
	"context"
	"errors"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/load"
)

// Many short turns follow a machine's changing speed better than a few long ones.
const (
	sprint          = time.Second
	sprintsPerRound = 3
	sprinters       = 64
)

// race is a contest of servers that stay up, and take turns at one job.
type race struct {
	title, unit, headline string
	job                   load.Job
	// target is our aim against the first peer.
	target float64
}

type runner struct {
	name  string
	start server
}

func serveTLS(ctx context.Context, meet *bench.Meet) (err error) {
	for _, r := range []race{
		{title: "TLS keep-alive requests, HTTP/1.1", unit: "requests", headline: "Keep-alive requests through the guard"},
		{title: "TLS keep-alive requests, HTTP/2", unit: "requests", job: load.Job{HTTP2: true}},
		{title: "New TLS connections, with one request each", unit: "connections", job: load.Job{RequestsEach: 1}},
	} {
		r.target, r.job.BodyBytes = 0.9, len(load.Greeting)
		err = errors.Join(err, r.hold(ctx, meet, runner{"hv-edge", ours("")}, runner{"a bare Go server", bare}))
	}
	return err
}

func proxy(ctx context.Context, meet *bench.Meet) error {
	r := race{title: "Proxying a 1 KiB page", unit: "requests", headline: "Proxying", target: 1.2, job: load.Job{BodyBytes: pageBytes}}
	return r.hold(ctx, meet,
		runner{"hv-edge", withUpstream(oursProxying)}, runner{"Caddy", withUpstream(caddy())},
		runner{"nginx", withUpstream(nginx(false))}, runner{"HAProxy", withUpstream(haproxy(false))},
	)
}

func (r race) hold(ctx context.Context, meet *bench.Meet, runners ...runner) (err error) {
	// The load may be the slower side, which would hide a difference, so the target holds for CPU time too.
	targets := map[string]float64{runners[1].name: r.target}
	contest := bench.Contest{Title: r.title, Rounds: meet.Rounds * sprintsPerRound, Measures: []bench.Measure{
		{Unit: r.unit + " a second", More: true, Targets: targets, Headline: r.headline},
		{Unit: "µs of the server's CPU each", Targets: targets},
	}}
	for _, runner := range runners {
		s, failure := open(ctx, meet, runner.start)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		job := r.job
		job.Kind, job.Clients, job.For = load.Request, sprinters, sprint
		contest.Entrants = append(contest.Entrants, bench.Entrant{Name: runner.name, Run: func(context.Context) ([]float64, error) {
			// With new addresses in each turn, no client comes near a default limit.
			job.First += job.Clients
			return s.throughput(job)
		}})
	}
	return meet.Hold(ctx, contest)
}

// throughput returns the job's requests a second, and the server's CPU microseconds for each.
func (s *site) throughput(job load.Job) ([]float64, error) {
	before, errBefore := bench.CPUTime(s.pid)
	tally, err := s.runCleanly(job)
	after, errAfter := bench.CPUTime(s.pid)
	return []float64{tally.Rate(), float64((after - before).Microseconds()) / float64(tally.Done)}, errors.Join(errBefore, err, errAfter)
}
