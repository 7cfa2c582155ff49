package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-runewidth"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

// style is how a line stands out, as a terminal's SGR parameters.
type style string

const (
	plainStyle   style = "0"
	headingStyle style = "1"
	goodStyle    style = "32"
	warningStyle style = "33"
	alarmStyle   style = "31"
)

// screenLine is printable text that fits the width asked for.
type screenLine struct {
	text  string
	style style
}

// graphs are drawn from the series of these names.
var graphs = map[string]struct {
	unit  string
	style style
}{
	"admitted": {"connections", goodStyle}, "requests": {"", goodStyle}, "refused": {"connections", warningStyle},
	"dropped": {"packets", alarmStyle}, "bans": {"", alarmStyle},
}

// screen is the view of "hv-edge top". It needs one sample before it can be drawn.
type screen struct {
	status  daemon.Status
	busiest control.Busiest
	at      time.Time
	// failure is set while the daemon does not answer. The last figures are still shown.
	failure error
}

// add takes the daemon's latest answers.
func (s *screen) add(now time.Time, status daemon.Status, busiest control.Busiest) {
	s.status, s.busiest, s.at, s.failure = status, busiest, now, nil
}

// draw lays the screen out.
func (s *screen) draw(width, height int) []screenLine {
	lines := slices.Concat(s.header(width), []screenLine{{}}, s.sparklines(width), []screenLine{{}}, s.crowd(height/6))
	// What is left, less two headings, two gaps and the node, is shared by the two lists.
	rows := max(2, height-len(lines)-5)
	lines = slices.Concat(lines, s.activity(width, rows/2), []screenLine{{}}, s.newestBans(rows-rows/2), []screenLine{{}, s.node()})
	for i := range lines {
		lines[i].text = strings.TrimRight(runewidth.Truncate(printable(lines[i].text), width, "…"), " ")
	}
	return lines[:min(len(lines), height)]
}

func (s *screen) header(width int) []screenLine {
	st, total := s.status, 0
	for _, n := range st.Bans {
		total += n
	}
	title := fmt.Sprintf("hv-edge %s   up %s   mode %s", st.Version, units.Rough(s.at.Sub(st.Since)), st.Mode.Name)
	health := screenLine{fmt.Sprintf("healthy: %s of %s connections, %s, enforced by %s",
		commas(st.Tables["connections"].Used), commas(st.Tables["connections"].Limit), plural(total, "ban"), strings.Join(st.EnforcedBy, ", ")), plainStyle}
	switch {
	case s.failure != nil:
		health = screenLine{"NO ANSWER: " + s.failure.Error(), alarmStyle}
	case !st.Healthy:
		health = screenLine{"DEGRADED: " + strings.Join(st.Problems, "; "), alarmStyle}
	case len(st.EnforcedBy) == 0:
		health = screenLine{strings.TrimSuffix(health.text, "enforced by ") + "not enforced while observing", warningStyle}
	}
	return []screenLine{{fmt.Sprintf("%-*s q quits", max(0, width-8), title), headingStyle}, health}
}

// sparklines gives each mark the highest rate of its seconds, so that the whole trend fits.
func (s *screen) sparklines(width int) (lines []screenLine) {
	const trendSeconds = 300
	for _, series := range s.busiest.Trend {
		if len(series.Values) == 0 {
			continue
		}
		graph := graphs[series.Name]
		label := fmt.Sprintf("%-8s %6s %-13s ", series.Name, shortRate(float64(series.Values[len(series.Values)-1])), graph.unit+"/s")
		room := max(1, width-len(label)-len(" 5m peak 999.9k"))
		var marks []uint64
		for end, seconds := len(series.Values), (trendSeconds-1)/room+1; end > 0; end -= seconds {
			marks = slices.Insert(marks, 0, slices.Max(series.Values[max(0, end-seconds):end]))
		}
		lines = append(lines, screenLine{fmt.Sprintf("%s%*s 5m peak %6s", label, room, spark(marks), shortRate(float64(slices.Max(marks)))), graph.style})
	}
	return lines
}

// spark gives zero a mark of its own, so that a low rate is visible beside a high one.
func spark(values []uint64) string {
	levels, peak := []rune("▁▂▃▄▅▆▇█"), slices.Max(values)
	marks := make([]rune, len(values))
	for i, v := range values {
		if marks[i] = '·'; v > 0 {
			marks[i] = levels[int(float64(v)/float64(peak)*float64(len(levels)-1))]
		}
	}
	return string(marks)
}

func shortRate(n float64) string {
	if n < 1000 {
		return fmt.Sprintf("%.0f", n)
	}
	value, unit := humanize.ComputeSI(n)
	return fmt.Sprintf("%.1f%s", value, unit)
}

func (s *screen) crowd(rows int) (lines []screenLine) {
	if len(s.status.Pressure) > 0 {
		lines = append(lines, screenLine{"SHORT OF " + describePressure(s.status.Status), warningStyle})
	}
	for _, line := range crowdLines(s.busiest.Crowd, rows) {
		lines = append(lines, screenLine{line, plainStyle})
	}
	if lines != nil {
		lines = append(lines, screenLine{})
	}
	return lines
}

// crowdLines shows only each remedy, which names its trait.
func crowdLines(traits []control.Trait, rows int) (lines []string) {
	for i, t := range traits[:min(len(traits), rows)] {
		if i == 0 {
			lines = append(lines, "CROWD  WHAT WOULD STOP IT")
		}
		lines = append(lines, fmt.Sprintf("%4d%%  %s", t.Percent, printable(t.Remedy)))
	}
	return lines
}

func (s *screen) activity(width, rows int) []screenLine {
	const figures = " %5s %5s %5s"
	name := min(60, (width-2)/2-len(fmt.Sprintf(figures, "", "", "")))
	cell := func(prefix, connections, attempts, requests string) string {
		return runewidth.FillRight(runewidth.Truncate(prefix, max(1, name), "…"), name) + fmt.Sprintf(figures, connections, attempts, requests)
	}
	row := func(list []control.Activity, i int) string {
		if i >= len(list) {
			return cell("", "", "", "")
		}
		a := list[i]
		return cell(joinSome(" ", units.Prefix(a.Prefix), describePlace(a.Place)), shortCount(a.Connections), shortCount(a.Attempts), shortCount(a.Requests))
	}
	lines := []screenLine{{cell("BUSIEST SOURCES", "CONNS", "TRIES", "REQS") + "  " + cell("BUSIEST SUBNETS", "CONNS", "TRIES", "REQS"), headingStyle}}
	for i := range rows {
		lines = append(lines, screenLine{row(s.busiest.Sources, i) + "  " + row(s.busiest.Subnets, i), plainStyle})
	}
	return lines
}

// shortCount fits five columns.
func shortCount(n int) string {
	if n < 100_000 {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("%dk", n/1000)
}

func (s *screen) newestBans(rows int) []screenLine {
	const layout = "%-*s %-7s %6s %7s  %s"
	bans, name := s.busiest.NewestBans[:min(rows, len(s.busiest.NewestBans))], len("BUSIEST SOURCES")
	for _, b := range bans {
		name = max(name, len(units.Prefix(b.Prefix)))
	}
	lines := []screenLine{{fmt.Sprintf(layout, name, "NEWEST BANS", "ORIGIN", "AGE", "LEFT", "REASON"), headingStyle}}
	for _, b := range bans {
		lines = append(lines, screenLine{fmt.Sprintf(layout, name, units.Prefix(b.Prefix), b.Origin, units.Rough(s.at.Sub(b.Since)), timeLeft(s.at, b.Expires), joinSome("; ", b.Reason, describePlace(b.Place))), plainStyle})
	}
	return append(lines, make([]screenLine, rows-len(bans))...)
}

func (s *screen) node() screenLine {
	switch n := s.status.Node; {
	case n == nil:
		return screenLine{"upstream " + s.status.Upstream, plainStyle}
	case !n.Ready:
		return screenLine{"node: mining its identity", warningStyle}
	default:
		hits := n.PostCache.Hits + n.FeedbackCache.Hits
		reads := hits + n.PostCache.Misses + n.FeedbackCache.Misses
		return screenLine{fmt.Sprintf("node: %s peers, %s posts in %s, %s cache hits (%d%%)",
			commas(n.Peers), commas(n.Store.Posts), humanize.IBytes(uint64(n.Store.Bytes)), commas(hits), 100*hits/max(1, reads)), plainStyle}
	}
}
