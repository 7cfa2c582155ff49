package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

// show prints result as JSON if that was asked for, and with text if not.
func show[T any](a *app, result T, text func()) error {
	if !a.json {
		text()
		return nil
	}
	encoder := json.NewEncoder(a.out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

// say prints one line.
func (a *app) say(format string, args ...any) {
	fmt.Fprintln(a.out, printable(fmt.Sprintf(format, args...)))
}

// printable keeps text from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

// table aligns columns. Only the last may hold text of unknown width.
type table struct {
	// right marks the columns that align right, as figures do.
	right []bool
	rows  [][]string
}

// newTable takes the headings. One that starts with > aligns right.
func newTable(headings ...string) *table {
	t := &table{right: make([]bool, len(headings))}
	for i := range headings {
		headings[i], t.right[i] = strings.CutPrefix(headings[i], ">")
	}
	if strings.Join(headings, "") != "" {
		t.add(headings...)
	}
	return t
}

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

func (t *table) write(w io.Writer) {
	widths := make([]int, len(t.right))
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var line strings.Builder
	for _, row := range t.rows {
		line.Reset()
		for i, cell := range row {
			padding := strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell))
			if t.right[i] {
				line.WriteString(padding + printable(cell) + "  ")
			} else {
				line.WriteString(printable(cell) + padding + "  ")
			}
		}
		fmt.Fprintln(w, strings.TrimRight(line.String(), " "))
	}
}

func figure[N int | uint64](n N) string { return humanize.Comma(int64(n)) }

func counted(n int, noun string) string { return figure(n) + " " + english.PluralWord(n, noun, "") }

func fill(f control.Fill) string { return figure(f.Used) + " of " + figure(f.Limit) }

// timeLeft rounds up, so that a ban made for 1h reads 1h and one still running never reads 0s.
func timeLeft(now time.Time, expires *time.Time) string {
	if expires == nil {
		return "forever"
	}
	return units.Rough(max(time.Second, expires.Sub(now.Truncate(time.Second))))
}

func list[T any](items []T, ifEmpty string) string {
	if len(items) == 0 {
		return ifEmpty
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	return strings.Join(texts, ", ")
}

// tally reads like "2 auto, 1 manual".
func tally(counts map[string]int) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		if n := counts[name]; n > 0 {
			parts = append(parts, figure(n)+" "+name)
		}
	}
	return list(parts, "none")
}
