package pow

import (
	"runtime"
	"sync"
	"syscall"
)

// atLowPriority runs work on a thread of its own at nice 19. The thread stays
// locked, so that it ends with the calling goroutine and runs nothing else.
func atLowPriority(work func()) {
	runtime.LockOSThread()
	if syscall.Gettid() == syscall.Getpid() {
		// The first thread never ends, and ps reports its priority as the
		// process's. Holding it makes the work start on another.
		defer runtime.UnlockOSThread()
		var other sync.WaitGroup
		other.Go(func() { atLowPriority(work) })
		other.Wait()
		return
	}
	// If a sandbox forbids the call, the search is still correct.
	_ = syscall.Setpriority(syscall.PRIO_PROCESS, syscall.Gettid(), 19)
	work()
}
