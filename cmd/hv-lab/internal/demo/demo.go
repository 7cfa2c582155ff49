// Package demo runs one scenario: an honest client is served throughout, while
// three kinds of abuser are each banned and dropped in the kernel.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

const (
	timeLimit = 2 * time.Minute
	pingEvery = 100 * time.Millisecond
	// A loris with several connections is banned at their first timeout.
	lorisConnections = 10
)

// Clients gives each client an address.
type Clients struct{ Honest, Garbage, Loris, Flood netip.Addr }

// MixedClients uses both families, and puts the honest client in an abuser's subnet.
var MixedClients = Clients{
	Honest:  netip.MustParseAddr("198.51.100.10"),
	Garbage: netip.MustParseAddr("198.51.100.66"),
	Loris:   netip.MustParseAddr("2001:db8:bad::1"),
	Flood:   netip.MustParseAddr("203.0.113.99"),
}

// Outcome is what was seen.
type Outcome struct {
	Pings  int
	Bans   []control.Ban
	Status control.Status
}

type scenario struct {
	lab       *lab.Lab
	appliance *lab.Appliance
	out       io.Writer
}

// Run runs the scenario with default limits, and describes it to out. It fails if
// a ping does, or if an abuser is not banned and dropped.
func Run(ctx context.Context, l *lab.Lab, clients Clients, out io.Writer) (outcome Outcome, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	s := scenario{lab: l, out: out}
	if s.appliance, err = l.Install(""); err != nil {
		return outcome, err
	}
	listen := fmt.Sprintf(":%d", lab.Port)
	fmt.Fprintf(out, "In private network namespaces:\n\n$ hv-edge run --listen %s &\n\n", listen)
	if err := s.appliance.Start("--listen", listen); err != nil {
		return outcome, err
	}
	honest, err := l.Visitor(clients.Honest)
	if err != nil {
		return outcome, err
	}
	fmt.Fprintf(out, "%-17v pings ten times a second, from now to the end\n", clients.Honest)
	stopPinging := keepPinging(ctx, honest)
	err = errors.Join(
		s.attack(ctx, clients.Garbage, "sends garbage", 1, (*lab.Visitor).SendGarbage),
		s.attack(ctx, clients.Loris, "drips headers (slow loris)", lorisConnections, (*lab.Visitor).SlowLoris),
		s.attack(ctx, clients.Flood, "floods connections", 1, (*lab.Visitor).Flood),
	)
	var pingErr error
	if outcome.Pings, pingErr = stopPinging(); err != nil || pingErr != nil {
		return outcome, errors.Join(err, pingErr)
	}
	fmt.Fprintf(out, "%-17v got an answer to all of its %d pings\n", clients.Honest, outcome.Pings)

	if outcome.Bans, err = lab.Query[[]control.Ban](s.appliance, "bans"); err != nil {
		return outcome, err
	}
	if outcome.Status, err = lab.Query[control.Status](s.appliance, "status"); err != nil {
		return outcome, err
	}
	return outcome, errors.Join(
		s.appliance.Show(out, "bans"),
		s.appliance.Show(out, "why", clients.Garbage.String()),
		s.appliance.Show(out, "status"),
		s.appliance.Stop(),
		s.appliance.Show(out, "cleanup"),
	)
}

func keepPinging(ctx context.Context, v *lab.Visitor) (stop func() (pings int, err error)) {
	stopped := make(chan struct{})
	var pinger sync.WaitGroup
	var pings int
	var failure error
	pinger.Go(func() {
		for ; ; pings++ {
			select {
			case <-stopped:
				return
			case <-time.After(pingEvery):
			}
			if err := v.Ping(ctx); err != nil {
				failure = fmt.Errorf("the honest client's ping %d failed: %w", pings+1, err)
				return
			}
		}
	})
	return func() (int, error) {
		close(stopped)
		pinger.Wait()
		return pings, failure
	}
}

func (s *scenario) attack(ctx context.Context, addr netip.Addr, what string, copies int, abuse func(*lab.Visitor, context.Context)) error {
	v, err := s.lab.Visitor(addr)
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, "%-17v %s ... ", addr, what)
	abusing, stop := context.WithCancel(ctx)
	var abusers sync.WaitGroup
	defer abusers.Wait()
	defer stop()
	start := time.Now()
	for range copies {
		abusers.Go(func() { abuse(v, abusing) })
	}
	for why := (control.Why{}); !why.Banned; {
		select {
		case <-ctx.Done():
			return fmt.Errorf("%v was not banned: %w", addr, ctx.Err())
		case <-time.After(50 * time.Millisecond):
		}
		if why, err = lab.Query[control.Why](s.appliance, "why", addr.String()); err != nil {
			return err
		}
	}
	fmt.Fprintf(s.out, "banned within %.1fs", time.Since(start).Seconds())
	// The table may be a moment ahead of the kernel.
	time.Sleep(pingEvery)
	if !v.Dropped(ctx, lab.Port) {
		return fmt.Errorf("%v is banned, but the kernel still answers it", addr)
	}
	fmt.Fprintln(s.out, ", and dropped in the kernel")
	return nil
}
