package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/mattn/go-runewidth"
)

// widestColumn keeps one long cell from spreading a whole table. It overflows instead.
const widestColumn = 64

// table aligns columns. It can be written a page at a time, and then a column may grow between pages.
type table struct {
	// right marks the columns that align right, as figures do.
	right  []bool
	widths []int
	rows   [][]string
}

// newTable takes the headings. One that starts with > aligns right.
func newTable(headings ...string) *table {
	t := &table{right: make([]bool, len(headings)), widths: make([]int, len(headings))}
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
	widths := t.widths
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], min(widestColumn, runewidth.StringWidth(printable(cell))))
		}
	}
	var line strings.Builder
	for _, row := range t.rows {
		line.Reset()
		for i, cell := range row {
			padding := strings.Repeat(" ", max(0, widths[i]-runewidth.StringWidth(printable(cell))))
			if t.right[i] {
				line.WriteString(padding + printable(cell) + "  ")
			} else {
				line.WriteString(printable(cell) + padding + "  ")
			}
		}
		fmt.Fprintln(w, strings.TrimRight(line.String(), " "))
	}
	t.rows = nil
}

func cellsIf(shown bool, cells ...string) []string {
	if !shown {
		return nil
	}
	return cells
}
