package nft

import (
	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

// A set with timeouts rehashes itself as it grows, and the kernel walks it every second. So the
// permanent IPv4 addresses of a long list go into a set of fixed size, which does neither.
// Its room is used once: an address that is written again moves to the ordinary set.

// leastFixed is the fewest addresses that are worth another look-up for each packet.
const leastFixed = 50_000

var (
	hosts4      = shape{addrBits: 32, bits: 32}
	fixedHosts4 = shape{addrBits: 32, bits: 32, fixed: true}
)

// Reserve implements [layer.Adder]. A generation has at most one fixed set.
func (b *Backend) Reserve(permanent4 int) error {
	if permanent4 < leastFixed || b.bans.sets[fixedHosts4] != nil {
		return nil
	}
	b.bans.room = permanent4
	err := b.bans.open(fixedHosts4)
	if err != nil {
		b.bans.room = 0
	}
	return err
}

// roomFor returns the size of the fixed set for these bans, or 0 for none.
func roomFor(bans []layer.Entry) (room int) {
	for _, e := range bans {
		if e.IsPermanent4() {
			room++
		}
	}
	if room < leastFixed {
		return 0
	}
	return room
}

// fix moves the elements that the fixed set can take to a batch of their own.
func (l *list) fix(batches map[shape][]element) map[shape][]element {
	var others []element
	fixed := batches[hosts4][:0]
	for _, e := range batches[hosts4] {
		if e.timeout == 0 && len(fixed) < l.room {
			fixed = append(fixed, e)
		} else {
			others = append(others, e)
		}
	}
	if len(fixed) > 0 {
		l.room -= len(fixed)
		if batches[fixedHosts4], batches[hosts4] = fixed, others; others == nil {
			delete(batches, hosts4)
		}
	}
	return batches
}

// unfix deletes addresses from the fixed set, if there is one.
func (l *list) unfix(elements []element) error {
	set := l.sets[fixedHosts4]
	if set == nil {
		return nil
	}
	plain := make([]element, len(elements))
	for i, e := range elements {
		plain[i].addr = e.addr
	}
	return l.rewrite(set, plain, adding, deleting)
}
