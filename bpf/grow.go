package bpf

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// A daemon that has dropped CAP_BPF can make no map, so a table's array has spare room from the start.
// It stays out of use until it is needed, because a smaller table is kinder to the processor's caches.

// shouldGrow reports that the table is half full, and has room to double.
func (t *hostTable) shouldGrow() bool {
	return 2*t.used*t.slotWords >= len(t.memory.words) && t.buckets() < int(t.array.MaxEntries())
}

// grow doubles the buckets in use. One more bit of the hash then sends about half of the bans to the new ones.
// Those are in both places until no frame can be looking for them in the old.
func (t *hostTable) grow() error {
	larger, err := mapFirst(t.array, 2*t.buckets())
	if err != nil {
		return err
	}
	smaller, half := t.memory, len(t.memory.words)
	t.memory = larger
	clear(larger.words[half:]) // no check has been watching it

	var moved []int
	for slot, expiry := range t.slots() {
		if slot >= half {
			break
		}
		if at := t.placeOf(t.prefixAt(slot)); at.bucket >= half {
			t.write(slot+half, at, expiry)
			moved = append(moved, slot)
		}
	}
	var spilled []netip.Prefix
	for p := range t.spill.entries {
		if p.Addr().Is4() == (t.slotWords == slotWords4) {
			spilled = append(spilled, p)
			t.countSpilled(t.placeOf(p).bucket, +1)
		}
	}
	t.publishSize()
	awaitRunningPrograms()
	for _, slot := range moved {
		t.clear(slot)
	}
	t.recount(spilled)
	return smaller.close()
}

// awaitRunningPrograms waits for an RCU grace period. A kernel with nohz_full refuses,
// and there a frame that is being judged at that very moment may pass.
func awaitRunningPrograms() {
	const global = 1 // MEMBARRIER_CMD_GLOBAL
	_, _, _ = unix.Syscall(unix.SYS_MEMBARRIER, global, 0, 0)
}
