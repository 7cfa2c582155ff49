// Package clock is the node's only source of time.
package clock

import "time"

// Clock tells the time and measures waits.
type Clock interface {
	Now() time.Time
	After(time.Duration) <-chan time.Time
}

// Real is the system's clock, or the virtual one inside a synctest bubble.
type Real struct{}

// Now returns the current time.
func (Real) Now() time.Time { return time.Now() }

// After returns a channel that receives once d has passed.
func (Real) After(d time.Duration) <-chan time.Time { return time.After(d) }
