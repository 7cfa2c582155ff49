// Package expiring makes otter caches that run no goroutine, and so need no
// closing. Expired entries are freed as the cache is used.
package expiring

import (
	"time"

	"github.com/maypok86/otter/v2"
)

// New returns a cache of up to size entries, each kept for lifetime from its last write.
func New[K comparable, V any](size int, lifetime time.Duration) *otter.Cache[K, V] {
	return With(otter.Options[K, V]{MaximumSize: size, ExpiryCalculator: otter.ExpiryWriting[K, V](lifetime)})
}

// With returns a cache with those options.
func With[K comparable, V any](options otter.Options[K, V]) *otter.Cache[K, V] {
	options.Executor = func(work func()) { work() }
	cache := otter.Must(&options)
	cache.StopAllGoroutines()
	return cache
}
