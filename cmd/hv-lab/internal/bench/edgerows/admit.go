package edgerows

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
)

var benchmarkLine = regexp.MustCompile(`([\d.]+) ns/op\s+\d+ B/op\s+(\d+) allocs/op`)

// admit runs the guard's own Go benchmark, since nothing outside edge can import the guard.
func admit(ctx context.Context, suite *bench.Suite) (err error) {
	with := func(name string, sources int) bench.Subject {
		return bench.Subject{Name: name, Run: func(ctx context.Context) ([]float64, error) {
			output, err := exec.CommandContext(ctx, filepath.Join(suite.Peers, "guard.test"), "-test.run=^$", "-test.benchtime=500ms",
				fmt.Sprintf("-test.bench=AdmitAndRelease/^%d_sources", sources)).CombinedOutput()
			found := benchmarkLine.FindStringSubmatch(string(output))
			if found == nil {
				return nil, errors.Join(err, fmt.Errorf("no result in %q", output))
			}
			nanoseconds, errTime := strconv.ParseFloat(found[1], 64)
			allocations, errCount := strconv.ParseFloat(found[2], 64)
			return []float64{nanoseconds, allocations}, errors.Join(err, errTime, errCount)
		}}
	}
	few := with("1,000 sources", 1000)
	for _, many := range []bench.Subject{with("50,000 sources", 50_000), with("constant eviction", 1_000_000)} {
		err = errors.Join(err, suite.Compare(ctx, bench.Comparison{
			Title:    "Admit and release, with " + many.Name,
			Measures: []bench.Measure{{Unit: "ns", Targets: map[string]float64{few.Name: 1.0 / 3}}, {Unit: "allocations", Ceiling: 1}},
			Subjects: []bench.Subject{many, few},
		}))
	}
	return err
}
