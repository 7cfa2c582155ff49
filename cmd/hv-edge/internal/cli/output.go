package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

// show prints result as JSON if that was asked for, and otherwise calls text.
func (a *app) show(result any, text func()) error {
	if !a.json {
		text()
		return nil
	}
	encoder := json.NewEncoder(a.out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

// showResult makes a command's RunE from what it fetches and how that reads as text.
func showResult[T any](a *app, text func(T), fetch func(ctx context.Context, args []string) (T, error)) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		result, err := fetch(command.Context(), args)
		if err != nil {
			return err
		}
		return a.show(result, func() { text(result) })
	}
}

func (a *app) printLine(format string, args ...any) {
	fmt.Fprintln(a.out, printable(fmt.Sprintf(format, args...)))
}

// printable replaces the characters that a terminal could take as commands.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

func commas[N int | int64 | uint64](n N) string { return humanize.Comma(int64(n)) }

// compact writes 1,234,567 as 1.2M.
func compact(n float64) string {
	value, prefix := humanize.ComputeSI(math.Round(n))
	return humanize.FtoaWithDigits(value, 1) + prefix
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}

func plural(n int, noun string) string { return commas(n) + " " + english.PluralWord(n, noun, "") }

func usedOfLimit(f control.Fill) string { return commas(f.Used) + " of " + commas(f.Limit) }

// timeLeft rounds up, so that a ban made for 1h reads 1h and one still running never reads 0s.
func timeLeft(now time.Time, expires *time.Time) string {
	if expires == nil {
		return "forever"
	}
	return units.Rough(max(time.Second, expires.Sub(now.Truncate(time.Second))))
}

func joinOr[T any](items []T, ifEmpty string) string {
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
			parts = append(parts, commas(n)+" "+name)
		}
	}
	return joinOr(parts, "none")
}
