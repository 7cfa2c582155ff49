package rawio

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func newPoller(t *testing.T) *Poller {
	t.Helper()
	p, err := NewPoller()
	check(t, err)
	t.Cleanup(p.Close)
	return p
}

func TestAwaitLetsAReadySocketBeRead(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const rounds = 100
	p, first := newPoller(t), 0
	near, far := pair(t)
	for range rounds {
		var reader sync.WaitGroup
		var read atomic.Bool
		reader.Go(func() {
			n, _ := near.Read(make([]byte, 1))
			read.Store(n == 1)
		})
		yield()
		_, err := far.Write([]byte{1})
		check(t, err)
		p.Await()
		if yield(); read.Load() {
			first++
		}
		reader.Wait()
	}
	// Another thread may hold the socket's event for a moment, so not every round need show it.
	if first < rounds/2 {
		t.Errorf("the socket was read in %d rounds of %d", first, rounds)
	}
}

// yield runs whatever is runnable, and gives Go no reason to look at the sockets.
func yield() {
	for range 10 {
		runtime.Gosched()
	}
}

func TestEveryCallerOfAwaitReturnsWhetherOrNotItIsClosed(t *testing.T) {
	const callers, calls = 32, 20
	for _, closeAt := range []int64{1, callers * calls / 2, -1} {
		p := newPoller(t)
		var all sync.WaitGroup
		var returned atomic.Int64
		for range callers {
			all.Go(func() {
				for range calls {
					if p.Await(); returned.Add(1) == closeAt {
						p.Close()
					}
				}
			})
		}
		if all.Wait(); returned.Load() != callers*calls {
			t.Errorf("%d calls returned", returned.Load())
		}
	}
}
