package bpf

import "unsafe"

// Where each setting starts, in words.
const (
	dropPortlessAt  = int(unsafe.Offsetof(filterSettings{}.DropPortless) / wordBytes)
	dropFragmentsAt = int(unsafe.Offsetof(filterSettings{}.DropFragments) / wordBytes)
	bucketMasksAt   = int(unsafe.Offsetof(filterSettings{}.BucketMask) / wordBytes)
	clientPortsAt   = int(unsafe.Offsetof(filterSettings{}.ClientPorts) / wordBytes)
	portsAt         = int(unsafe.Offsetof(filterSettings{}.Ports) / wordBytes)
	prefixesHintAt  = int(unsafe.Offsetof(filterSettings{}.PrefixesHint) / wordBytes)
	allowedHintAt   = int(unsafe.Offsetof(filterSettings{}.AllowedHint) / wordBytes)
)

const bitmapWords = 1 << 16 / 64

// bitmap has one bit for each 16-bit number.
type bitmap [bitmapWords]uint64

func bitmapOf(ports []uint16) (b bitmap) {
	for _, port := range ports {
		b[port/64] |= 1 << (port % 64)
	}
	return b
}

// storeIn never clears, even for a moment, a bit that is set before and after.
func (b *bitmap) storeIn(memory *sharedMemory, at int) {
	for i, word := range b {
		memory.store(at+i, word)
	}
}

// CoverPorts makes bans drop only TCP and UDP to these destination ports.
func (f *Filter) CoverPorts(ports []uint16) {
	covered := bitmapOf(ports)
	f.setScope(&covered, false, false)
}

// CoverHost makes bans drop everything but TCP and UDP to these destination
// ports, neighbour discovery and path-MTU messages.
func (f *Filter) CoverHost(keepOpen []uint16) {
	covered := bitmapOf(keepOpen)
	for i := range covered {
		covered[i] = ^covered[i]
	}
	f.setScope(&covered, true, len(keepOpen) == 0)
}

// PassReplies exempts from [Filter.CoverHost] what may answer the host's own requests from these ports:
// TCP with ACK or RST set, and UDP from port 53 or 123.
func (f *Filter) PassReplies(clientPorts []uint16) {
	ports := bitmapOf(clientPorts)
	ports.storeIn(f.settings, clientPortsAt)
}

func (f *Filter) setScope(ports *bitmap, dropPortless, dropFragments bool) {
	ports.storeIn(f.settings, portsAt)
	f.settings.store(dropPortlessAt, wordOf(dropPortless))
	f.settings.store(dropFragmentsAt, wordOf(dropFragments))
}

func wordOf(flag bool) uint64 {
	if flag {
		return 1
	}
	return 0
}
