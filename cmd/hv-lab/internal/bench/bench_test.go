package bench

import (
	"context"
	"encoding/xml"
	"math"
	"strings"
	"testing"
)

// scripted yields one figure in each round, and notes its turns.
func scripted(name string, turns *[]string, figures ...float64) Subject {
	return Subject{Name: name, Run: func(context.Context) ([]float64, error) {
		next := figures[:1]
		*turns, figures = append(*turns, name), figures[1:]
		return next, nil
	}}
}

func TestLeadsAreTakenWithinEachRound(t *testing.T) {
	var out strings.Builder
	var turns []string
	suite := &Suite{Rounds: 3, Out: &out}
	err := suite.Compare(t.Context(), Comparison{
		Measures: []Measure{{Unit: "ns", Targets: map[string]float64{"b": 2, "c": 2}, Ceiling: 15, Headline: "<drop>"}},
		Subjects: []Subject{scripted("a", &turns, 10, 20, 40), scripted("b", &turns, 30, 20, 120), scripted("c", &turns, 5, 10, 20)},
	})
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(turns, ""); got != "abcbcacab" {
		t.Errorf("turns: %s", got)
	}
	for _, want := range []string{"a 20 10 to 40 under 15: MISSED", "b 30 20 to 120 3x 1 to 3 2x: met", "c 10 5 to 20 0.5x 0.5 to 0.5 2x: MISSED"} {
		if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
			t.Errorf("no %q in %s", want, &out)
		}
	}

	picture, err := suite.Chart()
	var chart struct {
		Labels []string `xml:"g>text"`
	}
	if err == nil {
		err = xml.Unmarshal(picture, &chart)
	}
	if got := strings.Join(chart.Labels, "|"); err != nil || got != "<drop>|beside c|0.5x" {
		t.Errorf("%q, %v", got, err)
	}
}

func TestARunThatMeasuredNothingFails(t *testing.T) {
	var turns []string
	suite := &Suite{Rounds: 1, Out: new(strings.Builder)}
	if suite.Compare(t.Context(), Comparison{Measures: []Measure{{}}, Subjects: []Subject{scripted("a", &turns, math.Inf(1))}}) == nil {
		t.Error("an infinite figure was accepted")
	}
}
