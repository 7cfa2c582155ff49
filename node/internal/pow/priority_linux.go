package pow

import (
	"runtime"
	"syscall"
)

// lowerPriority gives the calling goroutine a thread of its own at nice 19.
// The thread stays locked, so that it ends with the goroutine and never runs
// anything else.
func lowerPriority() {
	runtime.LockOSThread()
	// If a sandbox forbids the call, the search is still correct.
	_ = syscall.Setpriority(syscall.PRIO_PROCESS, syscall.Gettid(), 19)
}
