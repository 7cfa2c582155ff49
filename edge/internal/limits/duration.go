package limits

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

var zeroUnits = strings.NewReplacer("h0m0s", "h", "m0s", "m")

// FormatDuration writes a duration as people do: 10m, and not 10m0s.
func FormatDuration(d time.Duration) string { return zeroUnits.Replace(d.String()) }
