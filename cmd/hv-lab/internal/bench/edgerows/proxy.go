package edgerows

import (
	"context"
	"errors"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/load"
)

func proxyHTTP1(ctx context.Context, suite *bench.Suite) error {
	r := throughputTest{title: "Proxying a 1 KiB page, HTTP/1.1", unit: "requests", headline: "Proxying", target: 0.9, job: load.Job{BodyBytes: pageBytes}}
	return r.compare(ctx, suite, append(besideHAProxy(withUpstream), namedServer{"nginx", withUpstream(nginx(false))}, namedServer{"Caddy", withUpstream(caddy())})...)
}

func proxyHTTP2(ctx context.Context, suite *bench.Suite) error {
	r := throughputTest{title: "Proxying a 1 KiB page, HTTP/2", unit: "requests", target: 0.6, job: load.Job{BodyBytes: pageBytes, Protocol: load.HTTP2}}
	return r.compare(ctx, suite, besideHAProxy(withUpstream)...)
}

func proxyHTTP3(ctx context.Context, suite *bench.Suite) error {
	r := throughputTest{title: "Proxying a 1 KiB page, HTTP/3", unit: "requests", target: 1.2, job: load.Job{BodyBytes: pageBytes, Protocol: load.HTTP3}}
	return r.compare(ctx, suite, namedServer{"hv-edge", withUpstream(oursProxying)}, namedServer{"Caddy", withUpstream(caddy())})
}

func proxyBulk(ctx context.Context, suite *bench.Suite) (err error) {
	withBulk := func(front server) server {
		return func(ctx context.Context, s *site) error {
			// XDP on a veth turns its peer's TSO off. This gives every server what a real card does: small frames, and GRO.
			_, errTSO := s.World.Output("ethtool", "-K", "eth0", "tso", "off")
			_, errGRO := s.Host.Output("ethtool", "-K", "eth0", "gro", "on")
			if err := errors.Join(errTSO, errGRO, s.launch(ctx, upstream, self, "bulk", upstream.String())); err != nil {
				return err
			}
			return front(ctx, s)
		}
	}
	for _, r := range []throughputTest{
		{title: "A 100 MiB download", unit: "downloads", job: load.Job{BodyBytes: load.BulkBytes}},
		{title: "A 100 MiB download, HTTP/2", unit: "downloads", job: load.Job{BodyBytes: load.BulkBytes, Protocol: load.HTTP2}},
		{title: "A 100 MiB upload", unit: "uploads", job: load.Job{UploadBytes: load.BulkBytes}},
	} {
		r.target, r.job.Clients = 0.9, 1
		err = errors.Join(err, r.compare(ctx, suite, besideHAProxy(withBulk)...))
	}
	return err
}

func handshakes(ctx context.Context, suite *bench.Suite) (err error) {
	for _, r := range []throughputTest{{title: "New TLS connections, with one page each"}, {title: "Resumed TLS connections, with one page each", job: load.Job{Resume: true}}} {
		r.unit, r.target, r.job.RequestsEach, r.job.BodyBytes = "connections", 1, 1, pageBytes
		err = errors.Join(err, r.compare(ctx, suite, besideHAProxy(withUpstream)...))
	}
	return err
}

func twoCores(ctx context.Context, suite *bench.Suite) error {
	unconfined := func(ctx context.Context, s *site) error {
		return bench.BothSides.Confine(func() error { return oursProxying(ctx, s) })
	}
	r := throughputTest{title: "Proxying a 1 KiB page on the load's core too", unit: "requests", job: load.Job{BodyBytes: pageBytes}}
	return r.compare(ctx, suite, namedServer{"two cores", withUpstream(unconfined)}, namedServer{"one core", withUpstream(oursProxying)})
}

func besideHAProxy(with func(front server) server) []namedServer {
	return []namedServer{{"hv-edge", with(oursProxying)}, {"HAProxy", with(haproxy(false))}}
}
