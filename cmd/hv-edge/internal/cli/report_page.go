package cli

import (
	_ "embed"
	"fmt"
	"html/template"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

//go:embed report_page.html
var reportTemplate string

// bar is one step of a chart, in per cent of the chart's size.
type bar struct {
	Left, Width, Height float64
	Title               string
}

// ranking is a list whose rows have a bar.
type ranking struct {
	Heading, Unit string
	Rows          []control.Ranked
}

func reportPage() *template.Template {
	when := func(t time.Time) string { return t.Local().Format(minuteLayout) }
	return template.Must(template.New("").Funcs(template.FuncMap{
		"text": printable, "when": when, "address": units.Prefix, "place": describePlace, "detail": describeRecord, "length": units.Exact,
		"commas": commas[uint64], "peak": slices.Max[[]uint64],
		"zone":   func(t time.Time) string { return t.Local().Format("MST") },
		"middle": func(r control.Report) time.Time { return r.Since.Add(r.Until.Sub(r.Since) / 2) },
		"share":  func(count uint64, of []control.Ranked) uint64 { return 100 * count / max(1, of[0].Count) },
		"rankings": func(r control.Report) []ranking {
			return slices.DeleteFunc([]ranking{
				{"Reasons", "Bans", r.Reasons}, {"Networks", "Bans", r.Networks}, {"Countries", "Bans", r.Countries},
				{"Services", "Bans", r.Services}, {"Refusals", "Times", r.Refusals},
			}, func(r ranking) bool { return len(r.Rows) == 0 })
		},
		"bars": func(r control.Report, s control.Series) (bars []bar) {
			peak, width := float64(slices.Max(s.Values)), 100*float64(r.Step)/float64(max(r.Step, r.Until.Sub(r.Since)))
			for i, n := range s.Values {
				if n > 0 {
					title := fmt.Sprintf("%s: %s", when(r.Since.Add(time.Duration(i)*r.Step)), commas(n))
					bars = append(bars, bar{float64(i) * width, 0.85 * width, max(2, 100*float64(n)/peak), title})
				}
			}
			return bars
		},
	}).Parse(reportTemplate))
}
