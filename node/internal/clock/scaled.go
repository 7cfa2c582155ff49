package clock

import "time"

// Scaled is a clock that runs faster than the system's by a whole factor.
// Nodes that talk to each other must share one.
type Scaled struct {
	origin time.Time
	factor int
}

// NewScaled returns a clock that starts at the present. A factor below 1 counts as 1.
func NewScaled(factor int) Scaled {
	return Scaled{origin: time.Now(), factor: max(1, factor)}
}

// Now returns the scaled time.
func (s Scaled) Now() time.Time {
	return s.origin.Add(time.Since(s.origin) * time.Duration(s.factor)).Round(0)
}

// After returns a channel that receives once d of scaled time has passed. Read
// the time from Now, not from the channel.
func (s Scaled) After(d time.Duration) <-chan time.Time {
	factor := time.Duration(s.factor)
	return time.After((d + factor - 1) / factor)
}
