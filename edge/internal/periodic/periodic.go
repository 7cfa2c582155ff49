// Package periodic repeats a task.
package periodic

import (
	"context"
	"time"
)

// Run calls do once in each period, until ctx ends.
func Run(ctx context.Context, period time.Duration, do func(now time.Time)) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			do(time.Now())
		}
	}
}
