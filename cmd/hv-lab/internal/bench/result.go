package bench

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"text/tabwriter"
)

// Result is one measure of one comparison. The first score is ours.
type Result struct {
	Measure
	Scores []Score
}

// Score is a subject's figure in each round.
type Score struct {
	Name   string
	Rounds []float64
}

// lead returns how many times better than peer we were, in each round.
func (r Result) lead(peer Score) []float64 {
	leads := make([]float64, len(peer.Rounds))
	for i, theirs := range peer.Rounds {
		if ours := r.Scores[0].Rounds[i]; r.More {
			leads[i] = ours / theirs
		} else {
			leads[i] = theirs / ours
		}
	}
	return leads
}

func notFinite(value float64) bool { return math.IsNaN(value) || math.IsInf(value, 0) }

// Median returns the middle of values, which must not be empty.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// figure rounds to three significant digits.
func figure(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func spread(values []float64) string {
	return fmt.Sprintf("%s to %s", figure(slices.Min(values)), figure(slices.Max(values)))
}

func verdict(met bool, target string) string {
	if met {
		return target + ": met"
	}
	return target + ": MISSED"
}

func report(out io.Writer, title string, rounds int, results []Result) error {
	fmt.Fprintf(out, "\n%s (%d rounds)\n", title, rounds)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, r := range results {
		fmt.Fprintf(table, "  %s\tmedian\trange\tour lead\trange\ttarget\n", r.Unit)
		for i, score := range r.Scores {
			var lead, leadSpread, target string
			if i == 0 && r.Ceiling > 0 {
				target = verdict(Median(score.Rounds) < r.Ceiling, "under "+figure(r.Ceiling))
			}
			if i == 0 && r.Floor > 0 {
				target = verdict(Median(score.Rounds) >= r.Floor, "at least "+figure(r.Floor))
			}
			// A figure of zero, such as no allocations, has no ratio.
			if leads := r.lead(score); i > 0 && !slices.ContainsFunc(leads, notFinite) {
				lead, leadSpread = figure(Median(leads))+"x", spread(leads)
				if aim, set := r.Targets[score.Name]; set {
					target = verdict(Median(leads) >= aim, figure(aim)+"x")
				}
			}
			fmt.Fprintf(table, "    %s\t%s\t%s\t%s\t%s\t%s\n", score.Name, figure(Median(score.Rounds)), spread(score.Rounds), lead, leadSpread, target)
		}
	}
	return table.Flush()
}
