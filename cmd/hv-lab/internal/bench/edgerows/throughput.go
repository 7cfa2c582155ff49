package edgerows

import (
	"context"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/load"
)

const sprint = 3 * time.Second

func entrant(meet *bench.Meet, name string, start server, measure func(*site) ([]float64, error)) bench.Entrant {
	return bench.Entrant{Name: name, Run: func(ctx context.Context) ([]float64, error) { return visit(ctx, meet, start, measure) }}
}

// The load may be the slower side, which would hide a difference, so the target holds for CPU time too.
func throughputMeasures(unit, peer string, target float64, headline string) []bench.Measure {
	targets := map[string]float64{peer: target}
	return []bench.Measure{
		{Unit: unit + " a second", More: true, Targets: targets, Headline: headline},
		{Unit: "µs of the server's CPU each", Targets: targets},
	}
}

func serveTLS(ctx context.Context, meet *bench.Meet) error {
	const peer = "bare Go server"
	for _, c := range []struct {
		title, unit, headline string
		job                   load.Job
	}{
		{"TLS keep-alive requests, HTTP/1.1", "requests", "Keep-alive requests through the guard", load.Job{}},
		{"TLS keep-alive requests, HTTP/2", "requests", "", load.Job{HTTP2: true}},
		{"New TLS connections, with one request each", "connections", "", load.Job{RequestsEach: 1}},
	} {
		c.job.Kind, c.job.Clients, c.job.For, c.job.BodyBytes = load.Request, crowd, sprint, len(load.Greeting)
		measure := func(s *site) ([]float64, error) { return s.throughput(c.job) }
		err := meet.Hold(ctx, bench.Contest{
			Title: c.title, Measures: throughputMeasures(c.unit, peer, 0.9, c.headline),
			Entrants: []bench.Entrant{entrant(meet, "hv-edge", ours(""), measure), entrant(meet, peer, bare, measure)},
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func proxy(ctx context.Context, meet *bench.Meet) error {
	measure := func(s *site) ([]float64, error) {
		return s.throughput(load.Job{Kind: load.Request, Clients: crowd, For: sprint, BodyBytes: pageBytes})
	}
	return meet.Hold(ctx, bench.Contest{
		Title: "Proxying a 1 KiB page", Measures: throughputMeasures("requests", "Caddy", 1.2, "Proxying"),
		Entrants: []bench.Entrant{
			entrant(meet, "hv-edge", withUpstream(oursProxying), measure),
			entrant(meet, "Caddy", withUpstream(caddy()), measure),
			entrant(meet, "nginx", withUpstream(nginx(false)), measure),
			entrant(meet, "HAProxy", withUpstream(haproxy(false)), measure),
		},
	})
}
