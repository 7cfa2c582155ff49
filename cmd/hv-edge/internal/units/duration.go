// Package units reads and writes durations and addresses as operators type them.
package units

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge"
)

const day = 24 * time.Hour

var (
	unitSizes    = map[string]time.Duration{"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": day}
	writtenUnits = []string{"d", "h", "m", "s", "ms"}
)

// ParseDuration reads 90s, 15m, 7d or 1d12h.
func ParseDuration(text string) (time.Duration, error) { return edge.ParseDuration(text) }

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
