package web

import "context"

// acquire puts a token into tokens, unless ctx ends while it waits for room.
func acquire(ctx context.Context, tokens chan struct{}) bool {
	// This costs a fraction of the select below.
	select {
	case tokens <- struct{}{}:
		return true
	default:
	}
	select {
	case tokens <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// growStack gives a new goroutine the stack that a request needs in one step, while there is nothing on it to copy.
//
//go:noinline
func growStack() {
	var room [5 << 10]byte
	touch(room[:])
}

//go:noinline
func touch(room []byte) { room[0] = 1 }
