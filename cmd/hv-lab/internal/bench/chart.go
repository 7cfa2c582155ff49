package bench

import (
	"bytes"
	_ "embed"
	"errors"
	"html/template"
	"math"
	"slices"
)

const (
	rowHeight = 40
	// Bars start at parity, and the longest ends at the right edge of the plot.
	parityX, plotWidth = 360.0, 320.0
)

var (
	//go:embed chart.svg.tmpl
	chartText     string
	chartTemplate = template.Must(template.New("chart").Parse(chartText))
)

type bar struct {
	Title, Peer, Lead   string
	Y, X, Width, LabelX int
	Behind              bool
}

// bestPeer is the best of the peers that we have a target against.
func (r Result) bestPeer() Score {
	bestPeer := r.Scores[1]
	for _, peer := range r.Scores[2:] {
		if _, aimedAt := r.Targets[peer.Name]; aimedAt && Median(r.lead(peer)) < Median(r.lead(bestPeer)) {
			bestPeer = peer
		}
	}
	return bestPeer
}

// Chart draws our lead in each headline measure so far, on a logarithmic scale, as SVG.
func (m *Suite) Chart() ([]byte, error) {
	headlines := slices.DeleteFunc(slices.Clone(m.results), func(r Result) bool { return r.Headline == "" })
	if len(headlines) == 0 {
		return nil, errors.New("none of these rows has a headline to chart")
	}
	widest := 2.0
	for _, r := range headlines {
		widest = max(widest, Median(r.lead(r.bestPeer())))
	}
	var bars []bar
	for i, r := range headlines {
		lead := Median(r.lead(r.bestPeer()))
		end := int(parityX + plotWidth*math.Log(lead)/math.Log(widest))
		left, right := min(end, parityX), max(end, parityX)
		bars = append(bars, bar{
			Title: r.Headline, Peer: r.bestPeer().Name, Lead: figure(lead), Behind: lead < 1,
			Y: rowHeight * (i + 1), X: left, Width: right - left, LabelX: right + 8,
		})
	}
	var picture bytes.Buffer
	err := chartTemplate.Execute(&picture, struct {
		Bars           []bar
		Parity, Height int
	}{bars, parityX, rowHeight * (len(bars) + 1)})
	return picture.Bytes(), err
}
