package kernel

import (
	"fmt"
	"os"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

// readClientPorts returns the ports that the kernel picks for outgoing connections
// of both families, without the guarded ones, which must be sorted.
func readClientPorts(guarded []uint16) (ranges []layer.PortRange, err error) {
	var first, last int
	text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if err == nil {
		_, err = fmt.Sscan(string(text), &first, &last)
	}
	if err != nil {
		return nil, fmt.Errorf("read the local port range: %w", err)
	}
	takeUpTo := func(end int) {
		if first <= end {
			ranges = append(ranges, layer.PortRange{First: uint16(first), Last: uint16(end)})
		}
	}
	for _, port := range guarded {
		takeUpTo(min(last, int(port)-1))
		first = max(first, int(port)+1)
	}
	takeUpTo(last)
	return ranges, nil
}
