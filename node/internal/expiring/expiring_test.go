package expiring

import (
	"testing"
	"testing/synctest"
	"time"
)

// The bubble also fails the test if a goroutine is left.
func TestEntriesExpireAndAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := New[int, bool](100, time.Minute)
		cache.Set(0, true)
		time.Sleep(time.Minute - 1)
		if _, ok := cache.GetIfPresent(0); !ok {
			t.Error("expired early")
		}
		time.Sleep(time.Nanosecond)
		if _, ok := cache.GetIfPresent(0); ok {
			t.Error("outlived its lifetime")
		}
		for key := range 1000 {
			cache.Set(key, true)
		}
		if size := cache.EstimatedSize(); size != 100 {
			t.Errorf("holds %d entries", size)
		}
	})
}
