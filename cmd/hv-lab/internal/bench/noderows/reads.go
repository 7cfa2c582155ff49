package noderows

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"strconv"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

const (
	readsPerRun = 3000
	connections = 32
)

// workload is what the servers hold, and are asked for in turn.
type workload struct {
	title          string
	buckets, posts int
	headline       string
}

var workloads = []workload{
	{"100 open buckets of 5 posts", 100, 5, "Bundle reads, at best: open buckets"},
	// A stock server keeps a sealed bundle signed, so this is its best case.
	{"20 sealed buckets of 21 posts", 20, 21, ""},
	// Nothing that either server remembers can help with these.
	{"empty buckets, each read once", 0, 0, ""},
}

func measureReads(ctx context.Context, suite *bench.Suite) (err error) {
	d, err := findDrivers(suite)
	if err != nil {
		return err
	}
	l, err := lab.New(suite.Binary)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	ours, err := startOurs(l)
	if err != nil {
		return err
	}
	theirs, stop, err := startStock(l, d.stock)
	if err != nil {
		return err
	}
	defer stop()

	for _, w := range workloads {
		fill := exec.CommandContext(ctx, d.ours, "fill", "-buckets", strconv.Itoa(w.buckets), "-posts", strconv.Itoa(w.posts), ours.address, theirs.address)
		held, err := ask[json.RawMessage](fill, l.World.Start)
		if err != nil {
			return err
		}
		err = suite.Compare(ctx, bench.Comparison{
			Title: "Bundle reads on one core: " + w.title,
			Measures: []bench.Measure{
				{Unit: "reads a second", More: true, Targets: map[string]float64{stock: 2}, Headline: w.headline},
				{Unit: "µs of server CPU a read"},
			},
			Subjects: []bench.Subject{reader(l, d.ours, ours, held), reader(l, d.ours, theirs, held)},
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func reader(l *lab.Lab, driver string, s server, held []byte) bench.Subject {
	return bench.Subject{Name: s.name, Run: func(ctx context.Context) ([]float64, error) {
		before, err := bench.CPUTime(s.pid)
		if err != nil {
			return nil, err
		}
		cmd := exec.CommandContext(ctx, driver, "read", "-reads", strconv.Itoa(readsPerRun), "-connections", strconv.Itoa(connections), s.address)
		cmd.Stdin = bytes.NewReader(held)
		took, err := ask[struct{ Seconds float64 }](cmd, func(cmd *exec.Cmd) error {
			return bench.LoadSide.Confine(func() error { return l.World.Start(cmd) })
		})
		if err != nil {
			return nil, err
		}
		after, err := bench.CPUTime(s.pid)
		return []float64{readsPerRun / took.Seconds, float64((after - before).Microseconds()) / readsPerRun}, err
	}}
}
