package noderows

import (
	"context"
	"os/exec"
	"strconv"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
)

const miningTime = 400 * time.Millisecond

// measureWork runs a comparison for each of our code paths that this CPU has, fastest first.
func measureWork(ctx context.Context, suite *bench.Suite) error {
	d, err := findDrivers(suite)
	if err != nil {
		return err
	}
	engines, err := ask[[]string](exec.CommandContext(ctx, d.ours, "engines"), (*exec.Cmd).Start)
	if err != nil {
		return err
	}
	for i, engine := range engines {
		measure := bench.Measure{Unit: "tries a CPU second", More: true}
		// The target is for the path that a miner on this CPU takes.
		if i == 0 {
			measure.Targets, measure.Headline = map[string]float64{stock: 3}, "Proof of work, "+engine
		}
		err := suite.Compare(ctx, bench.Comparison{
			Title:    "Proof of work on one core, " + engine + " path",
			Measures: []bench.Measure{measure},
			Subjects: []bench.Subject{
				miner("hv-edge", d.ours, "mine", "-engine", engine, "-for", miningTime.String()),
				miner(stock, d.stock, "mine", strconv.FormatInt(miningTime.Milliseconds(), 10)),
			},
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func miner(name, program string, args ...string) bench.Subject {
	return bench.Subject{Name: name, Run: func(ctx context.Context) ([]float64, error) {
		cmd := exec.CommandContext(ctx, program, args...)
		mined, err := ask[struct{ Tries float64 }](cmd, (*exec.Cmd).Start)
		if err != nil {
			return nil, err
		}
		return []float64{mined.Tries / (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()}, nil
	}}
}
