package units

import (
	"fmt"
	"strings"
	"time"
)

// ParseTime reads a past moment as people type it, in the zone of now: 2h, yesterday, last tuesday 9:30,
// 14:00, 2026-03-01 14:00, or RFC 3339. A day alone means its start.
func ParseTime(now time.Time, text string) (time.Time, error) {
	text = strings.Join(strings.Fields(strings.ToUpper(text)), " ")
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return t, nil
		}
	}
	if text = strings.ToLower(text); text == "now" {
		return now, nil
	}
	if d, err := ParseDuration(strings.TrimPrefix(strings.TrimSuffix(text, " ago"), "-")); err == nil {
		return now.Add(-d), nil
	}
	dayText, clockText, timed := strings.Cut(strings.TrimPrefix(text, "last "), " ")
	if clock, ok := parseClock(text); ok {
		// The latest such time that has been.
		if t := at(now, clock); !t.After(now) {
			return t, nil
		}
		return at(now.AddDate(0, 0, -1), clock), nil
	}
	date, isDay := parseDay(now, dayText)
	if clock, isClock := parseClock(clockText); isDay && isClock == timed {
		return at(date, clock), nil
	}
	return time.Time{}, fmt.Errorf("%.40q is not a time, such as 2h, yesterday, tuesday or \"2026-03-01 14:00\"", text)
}

// ParseEnd is ParseTime for the end of a period. A weekday or a time of day that would lie before the start
// is the next one, so that tuesday to wednesday works on a Wednesday too.
func ParseEnd(now, start time.Time, text string) (time.Time, error) {
	end, err := ParseTime(now, text)
	if err != nil || !end.Before(start) {
		return end, err
	}
	if _, isClock := parseClock(strings.TrimSpace(text)); isClock {
		return end.AddDate(0, 0, 1), nil
	}
	if strings.HasPrefix(strings.ToLower(strings.TrimSpace(text)), strings.ToLower(end.Weekday().String()[:3])) {
		return end.AddDate(0, 0, 7), nil
	}
	return end, nil
}

func at(date, clock time.Time) time.Time {
	return time.Date(date.Year(), date.Month(), date.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, date.Location())
}

func parseClock(text string) (time.Time, bool) {
	if strings.Count(text, ":") == 1 {
		text += ":00"
	}
	clock, err := time.Parse(time.TimeOnly, text)
	return clock, err == nil
}

// parseDay takes a weekday for the last one before today.
func parseDay(now time.Time, text string) (time.Time, bool) {
	for back := range 8 {
		date := time.Date(now.Year(), now.Month(), now.Day()-back, 12, 0, 0, 0, now.Location())
		name := strings.ToLower(date.Weekday().String())
		if back == 0 && text == "today" || back == 1 && text == "yesterday" || back > 0 && (text == name || text == name[:3]) {
			return date, true
		}
	}
	date, err := time.ParseInLocation(time.DateTime, text+" 12:00:00", now.Location())
	return date, err == nil
}
