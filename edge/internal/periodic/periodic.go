// Package periodic repeats a task.
package periodic

import (
	"context"
	"time"
)

// Run calls do once in each period, until ctx ends. The first may be up to a second short: all tasks
// keep step with the clock's seconds, because waking an idle process costs more than most of them do.
func Run(ctx context.Context, period time.Duration, do func(now time.Time)) {
	now := time.Now()
	next := now.Add(untilStep(now, period))
	timer := time.NewTimer(next.Sub(now))
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		now = time.Now()
		next = next.Add(now.Sub(next).Truncate(period) + period)
		timer.Reset(next.Sub(now))
		do(now)
	}
}

// Next receives when [Run] would make its first call. It is for a loop that waits for other things too.
func Next(period time.Duration) <-chan time.Time { return time.After(untilStep(time.Now(), period)) }

func untilStep(now time.Time, period time.Duration) time.Duration {
	return period - time.Duration(now.UnixNano())%min(period, time.Second)
}
