// Package bench measures hv-edge beside its peers: in turns, so that a machine
// whose speed drifts treats them alike, and as ratios within each round.
package bench

import (
	"context"
	"fmt"
	"io"
	"slices"
)

// Row is one subject of measurement. It prepares its subjects and runs one or more comparisons.
type Row struct {
	Name string
	Run  func(context.Context, *Suite) error
}

// Suite is one run of the benchmarks.
type Suite struct {
	// Binary is the hv-edge under test. The working directory is its checkout.
	Binary string
	// Peers is the directory in which scripts/bench built the peers that Debian lacks.
	Peers string
	// Rounds is how often each subject runs, unless a comparison says otherwise.
	Rounds int
	Out    io.Writer

	results []Result
}

// Comparison compares the first subject, which is ours, with each of the others.
type Comparison struct {
	Title    string
	Measures []Measure
	Subjects []Subject
	// Rounds replaces the suite's number, for runs that are very short or very long.
	Rounds int
}

// Subject is one program, or one way to run it.
type Subject struct {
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

// Compare runs a comparison and prints its results. Each round starts with another subject.
func (m *Suite) Compare(ctx context.Context, c Comparison) error {
	rounds := m.Rounds
	if c.Rounds > 0 {
		rounds = c.Rounds
	}
	results := make([]Result, len(c.Measures))
	for i, measure := range c.Measures {
		results[i].Measure = measure
		for _, subject := range c.Subjects {
			results[i].Scores = append(results[i].Scores, Score{Name: subject.Name})
		}
	}
	for round := range rounds {
		for turn := range c.Subjects {
			at := (round + turn) % len(c.Subjects)
			values, err := run(ctx, c.Subjects[at], len(results))
			if err != nil {
				return fmt.Errorf("%s: %s: %w", c.Title, c.Subjects[at].Name, err)
			}
			for i, value := range values {
				results[i].Scores[at].Rounds = append(results[i].Scores[at].Rounds, value)
			}
		}
	}
	m.results = append(m.results, results...)
	return report(m.Out, c.Title, rounds, results)
}

func run(ctx context.Context, e Subject, measures int) ([]float64, error) {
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
	if slices.ContainsFunc(values, notFinite) {
		return nil, fmt.Errorf("measured %v", values)
	}
	return values, nil
}
