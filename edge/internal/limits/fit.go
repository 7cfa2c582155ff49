package limits

import "fmt"

const (
	// A busy connection's buffers, in the process and in the kernel.
	bytesPerConnection = 96 << 10
	// Stores, netlink, the control socket and the node's own calls must not run short.
	spareDescriptors = 256
)

// Fit lowers h to what a machine with this much memory and this descriptor
// limit can bear, and explains each change.
func (h *Host) Fit(memory, descriptors uint64) (changes []string) {
	lower := func(value *int, bound uint64, what, why string) {
		if uint64(*value) > bound {
			changes = append(changes, fmt.Sprintf("%s lowered from %d to %d by %s", what, *value, bound, why))
			*value = int(bound)
		}
	}
	ofMemory := fmt.Sprintf("%d MiB of memory", memory>>20)
	lower(&h.Connections, descriptors-min(spareDescriptors, descriptors/2), "connections", fmt.Sprintf("a limit of %d open files", descriptors))
	lower(&h.Connections, memory/2/bytesPerConnection, "connections", ofMemory)
	lower(&h.BodyBytesInFlight, memory/8, "body bytes in flight", ofMemory)
	return changes
}
