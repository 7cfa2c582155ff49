package rank

import (
	"context"
	"sync"
	"time"
)

// Transfer is how far one exchange has come. A time is zero until it happens.
type Transfer struct {
	Began time.Time // the work is done, and connecting starts
	Sent  time.Time // the request goes out
	First time.Time // the answer starts
	Ended time.Time
	// Uploaded and Received are bytes moved. Advertised is the server's claim, or 0.
	Uploaded, Received, Advertised int
	// Burst is the connection's largest since First, of Carried bytes in all.
	Burst   Burst
	Carried int

	KernelRTT time.Duration // 0 where there is none
	Lossy     bool          // the kernel saw loss meanwhile
	Stalled   bool          // our own process stood still meanwhile
	Protocol  string
}

// Coverage is the share of the connection's bytes that the burst holds.
func (t Transfer) Coverage() float64 { return float64(t.Burst.Bytes) / float64(max(1, t.Carried)) }

// Watch follows one exchange. Its methods are safe for concurrent use.
type Watch struct {
	Gate Gate
	// Heard is told of the connection's echoes, which may outlast the exchange. It may be nil.
	Heard func(Echo)

	mu       sync.Mutex
	transfer Transfer
	bursts   bursts
}

// Transfer returns the progress so far.
func (w *Watch) Transfer() Transfer {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.transfer
}

// Note records progress.
func (w *Watch) Note(change func(*Transfer)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.transfer)
}

// Write counts bytes of the answer.
func (w *Watch) Write(p []byte) (int, error) {
	w.Note(func(t *Transfer) { t.Received += len(p) })
	return len(p), nil
}

func (w *Watch) uploading() bool {
	t := w.Transfer()
	return t.Uploaded >= uploadBytes && t.First.IsZero()
}

// read takes in one read from the connection, whichever stream it was for.
func (w *Watch) read(r read) {
	w.Note(func(t *Transfer) {
		if !t.First.IsZero() {
			t.Carried += w.bursts.add(w.Gate, r)
			t.Burst = w.bursts.largest
		}
	})
}

type watchKey struct{}

// WithWatch asks a transport to report to w.
func WithWatch(ctx context.Context, w *Watch) context.Context {
	return context.WithValue(ctx, watchKey{}, w)
}

// WatchFrom returns the context's watch, or else one that no one reads.
func WatchFrom(ctx context.Context) *Watch {
	if w, ok := ctx.Value(watchKey{}).(*Watch); ok {
		return w
	}
	return new(Watch)
}
