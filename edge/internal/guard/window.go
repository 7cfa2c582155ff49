package guard

import (
	"slices"
	"time"
)

// window is a sliding window of instants, oldest first.
type window struct {
	buffer []time.Duration
	first  int
}

func (w *window) stamps() []time.Duration { return w.buffer[w.first:] }

// count forgets stamps older than span, and returns how many are left. A stamp
// exactly span old still counts.
func (w *window) count(now, span time.Duration) int {
	for w.first < len(w.buffer) && now-w.buffer[w.first] > span {
		w.first++
	}
	return len(w.buffer) - w.first
}

// add records a stamp, keeps only the newest few, and returns the stamp.
func (w *window) add(now time.Duration, keep int) time.Duration {
	if stamps := w.stamps(); len(stamps) > 0 {
		// Callers read the clock before they take the lock, so they can arrive out of order.
		now = max(now, stamps[len(stamps)-1])
	}
	if len(w.buffer) == cap(w.buffer) && 2*w.first >= len(w.buffer) {
		w.buffer, w.first = w.buffer[:copy(w.buffer, w.stamps())], 0
	}
	w.buffer = append(w.buffer, now)
	w.first = max(w.first, len(w.buffer)-keep)
	return now
}

// takeBack removes one stamp, if it is still there.
func (w *window) takeBack(stamp time.Duration) {
	if i, found := slices.BinarySearch(w.stamps(), stamp); found {
		w.buffer = slices.Delete(w.buffer, w.first+i, w.first+i+1)
	}
}

// emptied returns a window with no stamps that reuses w's buffer if it is small.
func (w *window) emptied() window {
	const small = 32
	if cap(w.buffer) > small {
		return window{}
	}
	return window{buffer: w.buffer[:0]}
}
