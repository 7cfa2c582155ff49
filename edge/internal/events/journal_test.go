package events

import (
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func source(i int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), 32)
}

func newJournal() *Journal {
	_, host := limits.Strict()
	return NewJournal(start, host)
}

func (j *Journal) drain() (lines []string) {
	for len(j.lines) > 0 {
		record := <-j.lines
		line := record.Message
		record.Attrs(func(a slog.Attr) bool { line += " " + a.String(); return true })
		lines = append(lines, line)
	}
	return lines
}

func TestOneLinePerSourceAndKind(t *testing.T) {
	j := newJournal()
	for second := range 21 {
		j.Record(start.Add(time.Duration(second)*time.Second), source(1), Refused, "rate")
	}
	j.Record(start, source(1), Closed, "timed out")
	want := []string{
		"refused source=10.0.0.1/32 why=rate",
		"refused source=10.0.0.1/32 why=rate withheld=19",
		"closed source=10.0.0.1/32 why=timed out",
	}
	if got := j.drain(); !slices.Equal(got, want) {
		t.Errorf("%q", got)
	}
}

func TestAFloodOfRefusalsHidesNoBan(t *testing.T) {
	j := newJournal()
	for i := range 10_000 {
		j.Record(start, source(i), Refused, "global-full")
	}
	j.Record(start, source(1), Banned, "flood")
	j.Record(start.Add(time.Second), source(20_000), Refused, "global-full")
	lines := j.drain()
	if len(lines) != 22 || lines[20] != "banned source=10.0.0.1/32 why=flood" || lines[21] != "refused source=10.0.78.32/32 why=global-full withheld_overall=9980" {
		t.Errorf("%q", lines)
	}
	if j.sources.Len() != rememberedSources {
		t.Errorf("%d sources remembered", j.sources.Len())
	}
}

func TestRecentMergesRepeatsAndKeepsTheLatest(t *testing.T) {
	j := newJournal()
	for i := range 20 {
		j.Record(start, source(1), Scored, fmt.Sprint(i))
		j.Record(start, source(1), Refused, "rate")
	}
	recent := j.Recent(source(1))
	if len(recent) != eventsPerSource || recent[0] != (Event{Refused, "rate", 20, start}) || recent[1].What != "19" {
		t.Errorf("%+v", recent)
	}
}
