package layer

// Even a whole-host ban passes this ICMP type and code, for path-MTU discovery.
const (
	ICMPUnreachable         = 3
	ICMPFragmentationNeeded = 4
)

// EssentialICMPv6 returns the types that even a whole-host ban passes: packet too
// big, multicast listener discovery and neighbour discovery.
func EssentialICMPv6() []uint8 {
	return []uint8{2, 130, 131, 132, 133, 134, 135, 136, 137, 143}
}

// NamedPorts returns the port list that applies: KeepOpen for the whole host, otherwise Ports.
func NamedPorts(s Scope) []uint16 {
	if s.WholeHost {
		return s.KeepOpen
	}
	return s.Ports
}
