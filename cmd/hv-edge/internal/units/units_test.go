package units

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "15m": 15 * time.Minute, "7d": 7 * day, "2w": 14 * day,
		"1d12h": 36 * time.Hour, "1.5h": 90 * time.Minute, "1h 30m": 90 * time.Minute, "50ms": 50 * time.Millisecond, "0": 0,
	} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "5", "-1h", "1M", "1y", "1h x", "h", "101000d", strings.Repeat("9", 400) + "d"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q: %v", text, got)
		}
	}
}

func TestOnlyForeverIsForever(t *testing.T) {
	if d, err := ParseTerm("Forever"); d != 0 || err != nil {
		t.Errorf("%v, %v", d, err)
	}
	for _, text := range []string{"0", "0s", "0.0001s"} {
		if _, err := ParseTerm(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestExactReadsBack(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 2000 {
		d := time.Duration(random.Int64N(int64(longest) >> random.IntN(40))).Truncate(time.Millisecond)
		if got, err := ParseDuration(Exact(d)); err != nil || got != d {
			t.Fatalf("%v written as %s reads as %v, %v", d, Exact(d), got, err)
		}
	}
}

func TestRough(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Second: "0s", 299900 * time.Millisecond: "4m59s", time.Hour + time.Second: "1h", 7*day - time.Second: "6d23h",
	} {
		if got := Rough(d); got != want {
			t.Errorf("%v: %s", d, got)
		}
	}
}

const longest = 100 * 365 * day
