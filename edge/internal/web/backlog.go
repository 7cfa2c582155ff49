package web

import (
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/rawio"
)

const (
	// The process is behind while this many goroutines for each core wait to run, and input waits this long to be noticed.
	// Either alone may be a burst, or another program on our core.
	manyRunnable, longLag = 16, 10 * time.Millisecond
	// That must be so at this many more looks than not.
	behindLooks = 3
)

// backlog finds out whether our own process keeps up with its sockets.
type backlog struct {
	// poller is its own, since a look that it shared would seem short.
	poller *rawio.Poller
	looks  int
}

func (b *backlog) look() (behind bool) {
	runnable := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(runnable)
	return b.add(runnable[0].Value.Uint64()/uint64(runtime.GOMAXPROCS(0)), b.lag)
}

// add counts one look. It asks for the lag only if that matters, since finding it takes a wake-up.
func (b *backlog) add(runnablePerCore uint64, lag func() time.Duration) (behind bool) {
	if runnablePerCore >= manyRunnable && lag() >= longLag {
		b.looks = min(b.looks+1, behindLooks)
	} else {
		b.looks = max(b.looks-1, 0)
	}
	return b.looks == behindLooks
}

// lag is how long input waits. Go takes ready sockets from the kernel a few at a time, so it cannot count those that wait.
func (b *backlog) lag() time.Duration {
	began := time.Now()
	b.poller.Await()
	return time.Since(began)
}
