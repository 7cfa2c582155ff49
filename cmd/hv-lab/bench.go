package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench/edgerows"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench/kernelrows"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench/noderows"
)

func runBench(ctx context.Context, binary string, args []string) error {
	meet := &bench.Meet{Binary: binary, Out: os.Stdout}
	flags := flag.NewFlagSet("hv-lab bench", flag.ExitOnError)
	flags.IntVar(&meet.Rounds, "rounds", 7, "how often each entrant runs")
	flags.StringVar(&meet.Peers, "peers", ".tools/bench", "where the peers were built")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if meet.Rounds < 1 {
		return errors.New("-rounds must be at least 1")
	}
	rows, err := chooseRows(flags.Args())
	if err != nil {
		return err
	}
	// One row's failure should not cost the others' results.
	for _, row := range rows {
		if failure := row.Run(ctx, meet); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", row.Name, failure))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return err
}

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
