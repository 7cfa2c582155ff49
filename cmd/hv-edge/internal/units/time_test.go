package units

import (
	"testing"
	"time"
	_ "time/tzdata"
)

func TestTimesAsTyped(t *testing.T) {
	zone, err := time.LoadLocation("Europe/Amsterdam")
	if err != nil {
		t.Fatal(err)
	}
	// A Monday, after the night in which the clocks went forward.
	now := time.Date(2026, 3, 30, 10, 15, 0, 0, zone)
	for text, want := range map[string]string{
		"now": "03-30 10:15 +02", "2h": "03-30 08:15 +02", "1d12h ago": "03-28 21:15 +01", "-90m": "03-30 08:45 +02",
		"today": "03-30 00:00 +02", "Yesterday": "03-29 00:00 +01", " yesterday  14:00 ": "03-29 14:00 +02",
		"9:30": "03-30 09:30 +02", "23:00:10": "03-29 23:00 +02", "last Tuesday": "03-24 00:00 +01", "mon 8:00": "03-23 08:00 +01",
		"2026-03-01": "03-01 00:00 +01", "2026-03-01 14:00": "03-01 14:00 +01", "2026-03-01T14:00": "03-01 14:00 +01", "2026-03-01T14:00:00Z": "03-01 15:00 +01",
		"": "", "2": "", "soon": "", "2026-02-30": "", "today 25:00": "", "today noon": "", "03/01/2026": "", "last": "",
	} {
		got, err := ParseTime(now, text)
		if (err != nil) != (want == "") || err == nil && got.In(zone).Format("01-02 15:04 -07") != want {
			t.Errorf("%q is %v, %v; want %q", text, got, err, want)
		}
	}
}

func TestAPeriodEndsAfterItsStart(t *testing.T) {
	wednesday := time.Date(2026, 3, 4, 10, 15, 0, 0, time.UTC)
	for period, want := range map[[2]string]time.Duration{
		{"tuesday", "wednesday"}: day, {"sunday", "monday"}: day, {"10:00", "10:30"}: 30 * time.Minute, {"tue", "tue"}: 0, {"1h", "2h"}: -time.Hour,
	} {
		start, _ := ParseTime(wednesday, period[0])
		if end, err := ParseEnd(wednesday, start, period[1]); err != nil || end.Sub(start) != want {
			t.Errorf("%v lasts %v, %v", period, end.Sub(start), err)
		}
	}
}

func FuzzTime(f *testing.F) {
	f.Add("last tue 9:30")
	f.Add("2026-03-01 14:00")
	f.Fuzz(func(t *testing.T, text string) {
		now := time.Date(2026, 3, 30, 10, 15, 0, 0, time.UTC)
		if got, err := ParseTime(now, text); err == nil && got.After(now) && len(text) < len(time.DateOnly) {
			t.Errorf("%q lies in the future: %v", text, got)
		}
	})
}
