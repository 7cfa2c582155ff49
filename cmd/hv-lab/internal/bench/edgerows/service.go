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
	idleSockets = 10_000
	// idleFor spans one of the polls that back the slots up.
	idleFor = time.Minute
)

// plainNginx has no TLS, beside which the guard's cost would vanish.
var plainNginx = peer(public, "service.conf", false, "nginx", "-e", "stderr", "-c")

// trackedNginx pays for connection tracking alone, as on any host with a stateful firewall or containers.
func trackedNginx(ctx context.Context, s *site) error {
	if _, err := s.Host.Output("nft", "add table inet host; add chain inet host input { type filter hook input priority 0; }; add rule inet host input ct state established accept"); err != nil {
		return err
	}
	return plainNginx(ctx, s)
}

// guardedNginx keeps its port. The site's pid stays that of nginx.
func guardedNginx(backend, keys string) server {
	return func(ctx context.Context, s *site) (err error) {
		if err = plainNginx(ctx, s); err == nil {
			s.appliance, err = s.Install(fmt.Sprintf("listen = []\nbackend = %q\n[[service]]\nname = 'nginx'\nports = [%d]\n%s", backend, lab.Port, keys))
		}
		if err == nil {
			err = s.appliance.Start()
		}
		if err != nil {
			return err
		}
		status, err := lab.Query[control.Status](s.appliance, "status")
		if err == nil && (!status.Healthy || !status.Services[0].Slots) {
			err = fmt.Errorf("hv-edge has no slots: %q %q", status.Problems, status.Notes)
		}
		return err
	}
}

func guardService(ctx context.Context, suite *bench.Suite) (err error) {
	for _, r := range []throughputTest{
		{title: "nginx on its own port: keep-alive requests", unit: "requests", target: 0.97},
		{title: "nginx on its own port: new connections, each from a new address", unit: "connections", target: 0.9, job: load.Job{RequestsEach: 1}},
	} {
		r.job.Plain, r.job.BodyBytes = true, pageBytes
		err = errors.Join(err, r.compare(ctx, suite,
			namedServer{"with slots", guardedNginx("auto", "")}, namedServer{"unguarded", plainNginx}, namedServer{"behind a stateful firewall", trackedNginx},
			// For XDP, a veth pair copies and queues each packet, as a network card's driver need not.
			namedServer{"with slots, but no XDP", guardedNginx("nftables", "")},
			namedServer{"with slots, and its log read", guardedNginx("auto", "detector = 'access-log'\nlog = '../access.log'")},
		))
	}
	return err
}

func holdIdle(ctx context.Context, suite *bench.Suite) error {
	return suite.Compare(ctx, bench.Comparison{
		Title: "10,000 idle connections to nginx on its own port", Rounds: 1,
		Measures: []bench.Measure{{Unit: "percent of a core", Ceiling: 1}},
		Subjects: []bench.Subject{onNewSite(suite, "hv-edge", guardedNginx("auto", ""), func(s *site) ([]float64, error) {
			_, err := s.runWithoutFailure(load.Job{Kind: load.Idle, Plain: true, Clients: idleSockets, For: 3 * idleFor, BodyBytes: pageBytes})
			if err != nil {
				return nil, err
			}
			// Polls are frequent until one has seen how many sockets there are.
			if _, err := s.appliance.Run("conns"); err != nil {
				return nil, err
			}
			before, errBefore := bench.CPUTime(s.appliance.PID())
			select {
			case <-ctx.Done():
			case <-time.After(idleFor):
			}
			after, errAfter := bench.CPUTime(s.appliance.PID())
			conns, err := lab.Query[[]control.Conn](s.appliance, "conns")
			if err == nil && len(conns) != idleSockets {
				err = fmt.Errorf("hv-edge lists %d connections", len(conns))
			}
			return []float64{100 * float64(after-before) / float64(idleFor)}, errors.Join(err, errBefore, errAfter, ctx.Err())
		})},
	})
}
