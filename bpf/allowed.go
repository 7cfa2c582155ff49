package bpf

import (
	"fmt"
	"iter"
	"net/netip"
	"time"
)

// SetAllowed replaces the allow list, which wins over every ban and holds up to
// 1,048,576 entries. One that is there before and after never lapses.
func (f *Filter) SetAllowed(allowed iter.Seq2[netip.Prefix, time.Time]) error {
	if err := validate(allowed); err != nil {
		return err
	}
	now := readClock()
	wanted := map[netip.Prefix]tick{}
	for p, expires := range allowed {
		if expiry := now.tickOf(expires); expiry > wanted[p] {
			wanted[p] = expiry
		}
		if len(wanted) > maxAllowed {
			return fmt.Errorf("%w: the XDP allow list holds %d entries", ErrFull, maxAllowed)
		}
	}
	if err := f.allowed.reload(); err != nil {
		return err
	}
	for p, expiry := range wanted {
		if err := f.allowed.put(p, expiry); err != nil {
			return err
		}
	}
	return f.allowed.retain(func(p netip.Prefix, _ tick) bool { return wanted[p] != expired })
}
