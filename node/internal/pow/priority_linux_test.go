package pow

import (
	"context"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func isNice19(thread int) bool {
	priority, err := syscall.Getpriority(syscall.PRIO_PROCESS, thread)
	return err == nil && 20-priority == 19
}

func threadsAtNice19(t *testing.T) (count int) {
	threads, err := os.ReadDir("/proc/self/task")
	nodetest.Must(t, err)
	for _, thread := range threads {
		id, err := strconv.Atoi(thread.Name())
		nodetest.Must(t, err)
		if isNice19(id) {
			count++
		}
	}
	return count
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("still waiting for", what)
		}
	}
}

func TestBackgroundSearchYields(t *testing.T) {
	if isNice19(os.Getpid()) {
		t.Skip("the whole process is at nice 19")
	}
	for processors, workers := range map[int]int{1: 1, 3: 2} {
		t.Run(strconv.Itoa(processors), func(t *testing.T) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(processors))
			ctx, cancel := context.WithCancel(t.Context())
			var tries atomic.Uint64
			var search sync.WaitGroup
			defer search.Wait()
			defer cancel()
			search.Go(func() { _, _ = Searcher{Background: true, Tries: &tries}.Search(ctx, wire.Hash{}, 200) })

			await(t, "the workers at nice 19", func() bool { return tries.Load() > 0 && threadsAtNice19(t) == workers })
			if spare := runtime.GOMAXPROCS(0) - workers; spare != processors || isNice19(os.Getpid()) {
				t.Errorf("%d processors are left for other goroutines; first thread lowered: %v", spare, isNice19(os.Getpid()))
			}

			cancel()
			search.Wait()
			await(t, "their threads to end", func() bool { return threadsAtNice19(t) == 0 })
			if got := runtime.GOMAXPROCS(0); got != processors {
				t.Errorf("GOMAXPROCS was left at %d", got)
			}
		})
	}
}
