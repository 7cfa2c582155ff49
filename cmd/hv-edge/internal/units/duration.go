// Package units reads and writes durations and addresses as operators type them.
package units

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day     = 24 * time.Hour
	longest = 100 * 365 * day
)

var (
	unitSizes = map[string]time.Duration{
		"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": day, "w": 7 * day,
	}
	writtenUnits = []string{"d", "h", "m", "s", "ms"}
	durationPart = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*(ms|[smhdw])\s*`)
)

// ParseDuration reads 90s, 15m, 7d or 1d12h, up to 100 years. Units are lower
// case, since 1M could be a minute or a month.
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.TrimSpace(text)
	if rest == "0" {
		return 0, nil
	}
	total := 0.0
	for ok := true; ok; ok = rest != "" {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			return 0, fmt.Errorf("%.40q is not a duration, such as 90s, 15m, 2h or 7d", text)
		}
		number, _ := strconv.ParseFloat(part[1], 64) // The pattern admits only numbers, and overflow gives +Inf.
		total += number * float64(unitSizes[part[2]])
		rest = rest[len(part[0]):]
	}
	if total > float64(longest) {
		return 0, fmt.Errorf("%.40q is longer than 100 years", text)
	}
	return time.Duration(total).Round(time.Millisecond), nil
}

// ParseTerm reads how long something lasts: a positive duration, or "forever", which gives 0.
func ParseTerm(text string) (time.Duration, error) {
	if strings.EqualFold(text, "forever") {
		return 0, nil
	}
	d, err := ParseDuration(text)
	if err == nil && d == 0 {
		err = fmt.Errorf("%q is zero: give a longer duration, or forever", text)
	}
	return d, err
}

// Exact writes d so that ParseDuration reads it back.
func Exact(d time.Duration) string { return write(d, len(writtenUnits)) }

// Rough writes d in at most two adjacent units, such as 4m59s or 6d23h.
func Rough(d time.Duration) string { return write(max(0, d).Truncate(time.Second), 2) }

func write(d time.Duration, maxUnits int) string {
	var text []byte
	for _, unit := range writtenUnits {
		count := d / unitSizes[unit]
		if count > 0 {
			text = append(strconv.AppendInt(text, int64(count), 10), unit...)
			d %= unitSizes[unit]
		}
		if len(text) > 0 {
			if maxUnits--; maxUnits == 0 {
				break
			}
		}
	}
	if len(text) == 0 {
		return "0s"
	}
	return string(text)
}
