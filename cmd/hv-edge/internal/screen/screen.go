// Package screen draws the live view of "hv-edge top".
package screen

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-runewidth"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

// Style is how a line stands out, as a terminal's SGR parameters.
type Style string

const (
	plain   Style = "0"
	heading Style = "1"
	good    Style = "32"
	warning Style = "33"
	alarm   Style = "31"
)

// Line is printable text that fits the width asked for.
type Line struct {
	Text  string
	Style Style
}

var traces = []struct {
	label, unit string
	style       Style
	counters    []string
}{
	{"admitted", "connections", good, []string{"admitted"}},
	{"refused", "connections", warning, []string{"refused"}},
	{"dropped", "packets", alarm, []string{"dropped_packets", "over_budget"}},
}

const longestHistory = 512

// Screen accumulates samples. The zero Screen has none.
type Screen struct {
	status  daemon.Status
	busiest control.Busiest
	at      time.Time
	failure error
	// history holds each trace's rates per second, oldest first.
	history [3][]float64
}

// Add takes the daemon's latest answers.
func (s *Screen) Add(now time.Time, status daemon.Status, busiest control.Busiest) {
	for i, trace := range traces {
		var grown, recent float64
		for _, name := range trace.counters {
			grown += float64(status.Counters[name].Total) - float64(s.status.Counters[name].Total)
			recent += status.Counters[name].PerSecond
		}
		// After a start, ours or the daemon's, there is no earlier total to go by.
		if status.PID == s.status.PID && grown >= 0 {
			recent = grown / now.Sub(s.at).Seconds()
		}
		s.history[i] = append(s.history[i][max(0, len(s.history[i])-longestHistory):], recent)
	}
	s.status, s.busiest, s.at, s.failure = status, busiest, now, nil
}

// Fail notes that the daemon did not answer. The last figures stay on show.
func (s *Screen) Fail(err error) { s.failure = err }

// Draw lays the screen out.
func (s *Screen) Draw(width, height int) []Line {
	lines := slices.Concat(s.header(width), []Line{{}}, s.sparklines(width), []Line{{}})
	// What is left, less two headings, two gaps and the node, is shared by the two lists.
	rows := max(2, height-len(lines)-5)
	lines = slices.Concat(lines, s.activity(width, rows/2), []Line{{}}, s.newestBans(rows-rows/2), []Line{{}, s.node()})
	for i := range lines {
		lines[i].Text = strings.TrimRight(runewidth.Truncate(strings.Map(printable, lines[i].Text), width, "…"), " ")
	}
	return lines[:min(len(lines), height)]
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return unicode.ReplacementChar
}

func (s *Screen) header(width int) []Line {
	st, total := s.status, 0
	for _, n := range st.Bans {
		total += n
	}
	title := fmt.Sprintf("hv-edge %s   up %s   mode %s", st.Version, units.Rough(s.at.Sub(st.Since)), st.Mode.Name)
	health := Line{fmt.Sprintf("healthy: %s of %s connections, %s bans, enforced by %s",
		figure(st.Tables["connections"].Used), figure(st.Tables["connections"].Limit), figure(total), strings.Join(st.EnforcedBy, ", ")), plain}
	switch {
	case s.failure != nil:
		health = Line{"NO ANSWER: " + s.failure.Error(), alarm}
	case !st.Healthy:
		health = Line{"DEGRADED: " + strings.Join(st.Problems, "; "), alarm}
	case len(st.EnforcedBy) == 0:
		health = Line{strings.TrimSuffix(health.Text, "enforced by ") + "not enforced while observing", warning}
	}
	return []Line{{fmt.Sprintf("%-*s q quits", max(0, width-8), title), heading}, health}
}

func (s *Screen) sparklines(width int) (lines []Line) {
	for i, trace := range traces {
		history := s.history[i]
		label := fmt.Sprintf("%-8s %6s %-13s ", trace.label, brief(history[len(history)-1]), trace.unit+"/s")
		room := max(1, width-utf8.RuneCountInString(label)-len(" peak 999.9k"))
		history = history[max(0, len(history)-room):]
		lines = append(lines, Line{fmt.Sprintf("%s%*s peak %6s", label, room, spark(history), brief(slices.Max(history))), trace.style})
	}
	return lines
}

// spark gives zero a mark of its own, so that a trickle shows beside a flood.
func spark(values []float64) string {
	levels, peak := []rune("▁▂▃▄▅▆▇█"), slices.Max(values)
	marks := make([]rune, len(values))
	for i, v := range values {
		if marks[i] = '·'; v > 0 {
			marks[i] = levels[int(v/peak*float64(len(levels)-1))]
		}
	}
	return string(marks)
}

func brief(n float64) string {
	if n < 1000 {
		return fmt.Sprintf("%.0f", n)
	}
	value, unit := humanize.ComputeSI(n)
	return fmt.Sprintf("%.1f%s", value, unit)
}

func figure(n int) string { return humanize.Comma(int64(n)) }

func (s *Screen) activity(width, rows int) []Line {
	const figures = " %5s %5s %5s"
	name := min(26, (width-2)/2-len(fmt.Sprintf(figures, "", "", "")))
	cell := func(prefix, connections, attempts, requests string) string {
		return runewidth.FillRight(runewidth.Truncate(prefix, max(1, name), "…"), name) + fmt.Sprintf(figures, connections, attempts, requests)
	}
	row := func(list []control.Activity, i int) string {
		if i >= len(list) {
			return cell("", "", "", "")
		}
		a := list[i]
		return cell(units.Prefix(a.Prefix), count(a.Connections), count(a.Attempts), count(a.Requests))
	}
	lines := []Line{{cell("BUSIEST SOURCES", "CONNS", "TRIES", "REQS") + "  " + cell("BUSIEST SUBNETS", "CONNS", "TRIES", "REQS"), heading}}
	for i := range rows {
		lines = append(lines, Line{row(s.busiest.Sources, i) + "  " + row(s.busiest.Subnets, i), plain})
	}
	return lines
}

// count fits five columns.
func count(n int) string {
	if n < 100_000 {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("%dk", n/1000)
}

func (s *Screen) newestBans(rows int) []Line {
	const layout = "%-*s %-7s %6s %7s  %s"
	bans, name := s.busiest.NewestBans[:min(rows, len(s.busiest.NewestBans))], len("BUSIEST SOURCES")
	for _, b := range bans {
		name = max(name, len(units.Prefix(b.Prefix)))
	}
	lines := []Line{{fmt.Sprintf(layout, name, "NEWEST BANS", "ORIGIN", "AGE", "LEFT", "REASON"), heading}}
	for _, b := range bans {
		left := "forever"
		if b.Expires != nil {
			left = units.Rough(b.Expires.Sub(s.at))
		}
		lines = append(lines, Line{fmt.Sprintf(layout, name, units.Prefix(b.Prefix), b.Origin, units.Rough(s.at.Sub(b.Since)), left, b.Reason), plain})
	}
	return append(lines, make([]Line, rows-len(bans))...)
}

func (s *Screen) node() Line {
	switch n := s.status.Node; {
	case n == nil:
		return Line{"upstream " + s.status.Upstream, plain}
	case !n.Ready:
		return Line{"node: mining its identity", warning}
	default:
		hits := n.PostCache.Hits + n.FeedbackCache.Hits
		reads := hits + n.PostCache.Misses + n.FeedbackCache.Misses
		return Line{fmt.Sprintf("node: %s peers, %s posts in %s, %s cache hits (%d%%)",
			figure(n.Peers), humanize.Comma(n.Store.Posts), humanize.IBytes(uint64(n.Store.Bytes)), humanize.Comma(hits), 100*hits/max(1, reads)), plain}
	}
}
