package edgerows

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/load"
)

// site is a lab whose host runs one server, on a core of its own.
type site struct {
	*lab.Lab
	setUp
	// pid is the server's.
	pid       int
	appliance *lab.Appliance
	processes []*exec.Cmd
}

// setUp is what a comparison gives every server alike.
type setUp struct {
	Upstream netip.AddrPort
	// Slots is the most connections. Queue, unless zero, is what a peer is told that the upstream can take at once.
	Slots, Queue int
	// openFiles, unless zero, limits hv-edge's descriptors.
	openFiles int
}

// server starts what is to be measured, and sets the site's pid.
type server func(context.Context, *site) error

func open(ctx context.Context, suite *bench.Suite, start server) (*site, error) {
	l, err := lab.New(suite.Binary)
	if err != nil {
		return nil, err
	}
	s := &site{Lab: l, setUp: setUp{Upstream: upstream, Slots: 8000}}
	_, err = l.World.Output("ip", "route", "add", "local", load.Sources.String(), "dev", "lo")
	if err == nil {
		err = writeCertificate(s.certificate())
	}
	if err == nil {
		err = bench.ServerSide.Confine(func() error { return start(ctx, s) })
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *site) Close() error {
	for _, process := range slices.Backward(s.processes) {
		_, _ = process.Process.Signal(os.Interrupt), process.Wait() // Its work is done, however it ends.
	}
	return s.Lab.Close()
}

// onNewSite builds a site for each run, so that none inherits another's bans or heap.
func onNewSite(suite *bench.Suite, name string, start server, measure func(*site) ([]float64, error)) bench.Subject {
	return bench.Subject{Name: name, Run: func(ctx context.Context) ([]float64, error) {
		s, err := open(ctx, suite, start)
		if err != nil {
			return nil, err
		}
		figures, err := measure(s)
		return figures, errors.Join(err, s.Close())
	}}
}

func (s *site) certificate() string { return filepath.Join(s.Dir, "certificate.pem") }

// launch starts a program on the host, and waits until it listens on addr.
func (s *site) launch(ctx context.Context, addr netip.AddrPort, program string, args ...string) error {
	log, err := os.CreateTemp(s.Dir, "log")
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr, cmd.Env = s.Dir, log, append(os.Environ(), "XDG_DATA_HOME="+s.Dir, "XDG_CONFIG_HOME="+s.Dir)
	if err := s.Host.Start(cmd); err != nil {
		return err
	}
	s.pid, s.processes = cmd.Process.Pid, append(s.processes, cmd)
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if conn, err := s.Host.Dialer(netip.Addr{})(ctx, "tcp", addr.String()); err == nil {
			return conn.Close()
		}
	}
	said, _ := os.ReadFile(log.Name())
	return fmt.Errorf("%s does not listen on %v: %s", program, addr, said)
}

// begin starts a job in the world. Each call of report awaits its next result.
func (s *site) begin(job load.Job) (report func() (load.Result, error), err error) {
	spec, err := json.Marshal(job)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, "load", string(spec))
	cmd.Stderr = os.Stderr
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := bench.LoadSide.Confine(func() error { return s.World.Start(cmd) }); err != nil {
		return nil, err
	}
	s.processes = append(s.processes, cmd)
	reports := json.NewDecoder(output)
	return func() (result load.Result, err error) {
		err = reports.Decode(&result)
		return result, err
	}, nil
}

// runWithoutFailure is for a job of which nothing may fail.
func (s *site) runWithoutFailure(job load.Job) (load.Result, error) {
	report, err := s.begin(job)
	if err != nil {
		return load.Result{}, err
	}
	result, err := report()
	if err == nil && (result.Failed > 0 || result.Done == 0) {
		err = fmt.Errorf("%d of %d failed: %s", result.Failed, result.Done+result.Failed, result.Failure)
	}
	return result, err
}
