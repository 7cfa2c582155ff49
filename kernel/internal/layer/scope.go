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

// PortRange is the ports from First to Last.
type PortRange struct {
	First, Last uint16
}

// ReplyFlags mark TCP that cannot open a connection. No layer tracks connections, so a reply to the host's own
// request is known by its form: it goes to a client port, and is such TCP, or UDP from one of ReplySourcePorts.
const ReplyFlags = 0x14 // ACK and RST

// ReplySourcePorts returns those of DNS and NTP.
func ReplySourcePorts() []uint16 { return []uint16{53, 123} }
