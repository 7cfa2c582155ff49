package bpf

import (
	"time"

	"golang.org/x/sys/unix"
)

// tick is a time on the program's clock, as src/maps.h defines it.
type tick uint32

const (
	tickLength time.Duration = 1 << 28

	expired tick = 0
	never   tick = 1<<31 - 1
)

// instant is one moment, on both our clock and the program's.
type instant struct {
	time   time.Time
	uptime time.Duration
}

func readClock() instant {
	var uptime unix.Timespec
	now := time.Now()
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime) // cannot fail for this clock
	return instant{now, time.Duration(uptime.Nano())}
}

// tickOf rounds an expiry up, so that no entry ends early. One that is beyond
// the clock's 18 years gets its last tick.
func (now instant) tickOf(expires time.Time) tick {
	if expires.IsZero() {
		return never
	}
	left := expires.Sub(now.time)
	if left <= 0 {
		return expired
	}
	left = min(left, time.Duration(never-1)*tickLength-now.uptime)
	return tick((now.uptime + left + tickLength - 1) / tickLength)
}

func (now instant) timeOf(expiry tick) time.Time {
	if expiry == never {
		return time.Time{}
	}
	return now.time.Add(time.Duration(expiry)*tickLength - now.uptime)
}

func (now instant) isPast(expiry tick) bool {
	return expiry <= tick(now.uptime/tickLength)
}
