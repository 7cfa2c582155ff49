package limits

import "fmt"

const (
	// A busy connection's buffers, in the process and in the kernel.
	bytesPerConnection = 96 << 10
	// Stores, netlink, the control socket and the node's own calls must not run short.
	spareDescriptors    = 256
	mostUpstreamSockets = 8192
)

func usable(descriptors uint64) uint64 { return descriptors - min(spareDescriptors, descriptors/2) }

// UpstreamSockets is how many of these descriptors go to an outside upstream.
// They need a share of their own, since one connection can carry many requests.
func UpstreamSockets(descriptors uint64) uint64 {
	return min(usable(descriptors)/2, mostUpstreamSockets)
}

// Fit lowers h to what a machine with this much memory and this descriptor
// limit can bear, and explains each change.
func (h *Host) Fit(memory, descriptors uint64, proxying bool) (changes []string) {
	lower := func(value *int, bound uint64, what, why string) {
		if uint64(*value) > bound {
			changes = append(changes, fmt.Sprintf("%s lowered from %d to %d by %s", what, *value, bound, why))
			*value = int(bound)
		}
	}
	ofMemory := fmt.Sprintf("%d MiB of memory", memory>>20)
	sockets, ofFiles := usable(descriptors), fmt.Sprintf("a limit of %d open files", descriptors)
	if proxying {
		sockets, ofFiles = sockets-UpstreamSockets(descriptors), ofFiles+", shared with the upstream's sockets"
	}
	lower(&h.Connections, sockets, "connections", ofFiles)
	lower(&h.Connections, memory/2/bytesPerConnection, "connections", ofMemory)
	lower(&h.BodyBytesInFlight, memory/8, "body bytes in flight", ofMemory)
	return changes
}
