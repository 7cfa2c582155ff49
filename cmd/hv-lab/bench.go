package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench/edgerows"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench/kernelrows"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench/noderows"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/load"
)

func runBench(ctx context.Context, binary string, args []string) error {
	suite := &bench.Suite{Binary: binary, Out: os.Stdout}
	flags := flag.NewFlagSet("hv-lab bench", flag.ExitOnError)
	flags.IntVar(&suite.Rounds, "rounds", 7, "how often each subject runs")
	flags.StringVar(&suite.Peers, "peers", ".tools/bench", "where the peers were built")
	chart := flags.String("chart", "", "write the headline results to this SVG file")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if suite.Rounds < 1 {
		return errors.New("-rounds must be at least 1")
	}
	rows, err := chooseRows(flags.Args())
	if err != nil {
		return err
	}
	// One row's failure should not cost the others' results.
	for _, row := range rows {
		if failure := row.Run(ctx, suite); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", row.Name, failure))
		}
		if ctx.Err() != nil {
			break
		}
	}
	if err != nil || *chart == "" {
		return err
	}
	picture, err := suite.Chart()
	if err != nil {
		return err
	}
	return os.WriteFile(*chart, picture, 0o644)
}

func runLoad(ctx context.Context, spec string, _ []string) error {
	var job load.Job
	if err := json.Unmarshal([]byte(spec), &job); err != nil {
		return err
	}
	return job.Run(ctx, func(result load.Result) error { return json.NewEncoder(os.Stdout).Encode(result) })
}

func runBare(ctx context.Context, certificate string, _ []string) error {
	return load.ServeBare(ctx, certificate)
}

func runBulk(ctx context.Context, addr string, _ []string) error { return load.ServeBulk(ctx, addr) }

func chooseRows(names []string) (chosen []bench.Row, err error) {
	all := slices.Concat(kernelrows.All, edgerows.All, noderows.All)
	if len(names) == 0 {
		return all, nil
	}
	var known []string
	for _, row := range all {
		known = append(known, row.Name)
	}
	for _, name := range names {
		at := slices.Index(known, name)
		if at < 0 {
			return nil, fmt.Errorf("there is no row %q; the rows are %v", name, known)
		}
		chosen = append(chosen, all[at])
	}
	return chosen, nil
}
