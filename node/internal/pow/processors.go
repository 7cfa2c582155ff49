package pow

import (
	"runtime"
	"sync"
)

// From lengthyBits, a background search brings its own processors, which is
// worth the two brief pauses that it costs the program.
const lengthyBits = 24

var added struct {
	sync.Mutex
	processors int
}

// addProcessors changes GOMAXPROCS by n. A thread keeps its processor while the
// kernel passes it over, so a low-priority one would otherwise hold up the
// goroutines that it is meant to yield to.
func addProcessors(n int) {
	added.Lock()
	defer added.Unlock()
	added.processors += n
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + n)
}

// cores is GOMAXPROCS without what background searches added.
func cores() int {
	added.Lock()
	defer added.Unlock()
	return runtime.GOMAXPROCS(0) - added.processors
}
