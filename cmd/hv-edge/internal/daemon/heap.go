package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// The heap may grow by this much between collections, or by this percentage if that is more.
	heapRoom, leastHeapPercent = 8 << 20, 25
	defaultHeapPercent         = 100
)

// limitHeapRoom keeps Go from doubling a large heap. That is mostly idle connections,
// and a request leaves little garbage. An operator's GOGC stands.
func limitHeapRoom() {
	if os.Getenv("GOGC") == "" {
		fitHeapRoom(defaultHeapPercent)
	}
}

// fitHeapRoom runs again after each collection.
func fitHeapRoom(before int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	percent := max(leastHeapPercent, int(100*heapRoom/max(heapRoom, live[0].Value.Uint64())))
	if percent != before {
		debug.SetGCPercent(percent)
	}
	runtime.AddCleanup(new(*byte), fitHeapRoom, percent)
}
