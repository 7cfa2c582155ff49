// Package bench measures hv-edge beside its peers: in turns, so that a machine
// whose speed drifts treats them alike, and as ratios within each round.
package bench

import (
	"context"
	"fmt"
	"io"
	"slices"
)

// Row is one subject of measurement. It prepares its entrants and holds one or more contests.
type Row struct {
	Name string
	Run  func(context.Context, *Meet) error
}

// Meet is one run of the benchmarks.
type Meet struct {
	// Binary is the hv-edge under test. The working directory is its checkout.
	Binary string
	// Peers is the directory in which scripts/bench built the peers that Debian lacks.
	Peers string
	// Rounds is how often each entrant runs, unless a contest says otherwise.
	Rounds int
	Out    io.Writer

	results []Result
}

// Contest compares the first entrant, which is ours, with each of the others.
type Contest struct {
	Title    string
	Measures []Measure
	Entrants []Entrant
	// Rounds replaces the meet's number, for runs that are very short or very long.
	Rounds int
}

// Entrant is one program, or one way to run it.
type Entrant struct {
	Name string
	// Run does the work once, checks that it was really done, and returns a value for each measure.
	Run func(context.Context) ([]float64, error)
}

// Measure is one figure that every run yields.
type Measure struct {
	// Unit says what is counted, such as "ns a frame".
	Unit string
	// More is true if a larger figure is the better one.
	More bool
	// Targets holds, by a peer's name, how many times better than that peer we aim to be.
	Targets map[string]float64
	// Floor and Ceiling, if not zero, are what our own figure should reach, and stay under.
	Floor, Ceiling float64
	// Headline, if set, labels a bar in the chart: our lead over the best peer in Targets.
	Headline string
}

// Hold runs a contest and prints its results. Each round starts with another entrant.
func (m *Meet) Hold(ctx context.Context, c Contest) error {
	rounds := m.Rounds
	if c.Rounds > 0 {
		rounds = c.Rounds
	}
	results := make([]Result, len(c.Measures))
	for i, measure := range c.Measures {
		results[i].Measure = measure
		for _, entrant := range c.Entrants {
			results[i].Scores = append(results[i].Scores, Score{Name: entrant.Name})
		}
	}
	for round := range rounds {
		for turn := range c.Entrants {
			at := (round + turn) % len(c.Entrants)
			values, err := run(ctx, c.Entrants[at], len(results))
			if err != nil {
				return fmt.Errorf("%s: %s: %w", c.Title, c.Entrants[at].Name, err)
			}
			for i, value := range values {
				results[i].Scores[at].Rounds = append(results[i].Scores[at].Rounds, value)
			}
		}
	}
	m.results = append(m.results, results...)
	return report(m.Out, c.Title, rounds, results)
}

func run(ctx context.Context, e Entrant, measures int) ([]float64, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	values, err := e.Run(ctx)
	if err != nil {
		return nil, err
	}
	if len(values) != measures {
		return nil, fmt.Errorf("gave %d figures for %d measures", len(values), measures)
	}
	if slices.ContainsFunc(values, unreal) {
		return nil, fmt.Errorf("measured %v", values)
	}
	return values, nil
}
