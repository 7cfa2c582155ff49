package periodic

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestTasksKeepStepWithTheClockAndDoNotCatchUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 2100*time.Millisecond)
		defer cancel()
		time.Sleep(130 * time.Millisecond)
		var calls []int64
		Run(ctx, 250*time.Millisecond, func(now time.Time) {
			if calls = append(calls, now.Sub(start).Milliseconds()); len(calls) == 2 {
				time.Sleep(1100 * time.Millisecond)
			}
		})
		if want := []int64{250, 500, 1600, 1750, 2000}; !slices.Equal(calls, want) {
			t.Errorf("called at %v ms, and not at %v", calls, want)
		}
	})
}
