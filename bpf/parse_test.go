package bpf

import (
	"maps"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	keptOpenPort = 22
	otherPort    = 8080
	clientPort   = 50000
)

// droppedIn is a set of scopes.
type droppedIn int

const (
	portScope       droppedIn = 1 << iota // guardedPort only
	hostScope                             // all but keptOpenPort
	closedHostScope                       // no port kept open

	none       droppedIn = 0
	hostScopes           = hostScope | closedHostScope
	allScopes            = portScope | hostScopes
)

func (scope droppedIn) apply(f *Filter) {
	f.PassReplies([]uint16{clientPort})
	switch scope {
	case portScope:
		f.CoverPorts([]uint16{guardedPort})
	case hostScope:
		f.CoverHost([]uint16{keptOpenPort})
	default:
		f.CoverHost(nil)
	}
}

type parseCase struct {
	name  string
	frame []byte
	want  droppedIn // if the source is banned
}

func parseCases(s4, s6 netip.Addr) []parseCase {
	const dot1Q, dot1AD = unix.ETH_P_8021Q, unix.ETH_P_8021AD
	guarded, open := tcp(guardedPort), tcp(keptOpenPort)
	reply := tcp(clientPort).flagged(flagACK)
	shortHeader := ip4(s4, 0, 0, open)
	shortHeader[14] = 0x44
	return []parseCase{
		{"4 TCP", ip4(s4, 0, 0, guarded), allScopes},
		{"4 UDP", ip4(s4, dontFragment, 0, udp(guardedPort)), allScopes},
		{"4 other port", ip4(s4, 0, 0, tcp(otherPort)), hostScopes},
		{"4 open port", ip4(s4, dontFragment, 0, udp(keptOpenPort)), closedHostScope},
		{"4 reply", ip4(s4, 0, 0, reply), none},
		{"4 reply that accepts, options", ip4(s4, 0, 8, tcp(clientPort).flagged(flagSYN|flagACK)), none},
		{"4 reply that refuses", ip4(s4, 0, 0, tcp(clientPort).flagged(flagRST)), none},
		{"4 reply, flags in the next fragment", append(ip4(s4, moreFragments, 0, reply.cutTo(8)), reply.bytes[8:]...), hostScopes},
		{"4 SYN to a client port", ip4(s4, 0, 0, syn(clientPort)), hostScopes},
		{"4 SYN from DNS's port", ip4(s4, 0, 0, syn(clientPort).from(53)), hostScopes},
		{"4 ACK to another port", ip4(s4, 0, 0, tcp(otherPort).flagged(flagACK)), hostScopes},
		{"4 DNS answer", ip4(s4, 0, 0, udp(clientPort).from(53)), none},
		{"4 DNS answer to another port", ip4(s4, 0, 0, udp(otherPort).from(53)), hostScopes},
		{"4 UDP to a client port", ip4(s4, 0, 0, udp(clientPort)), hostScopes},
		{"4 options", ip4(s4, 0, 4, guarded), allScopes},
		{"4 most options, open port", ip4(s4, 0, 40, open), closedHostScope},
		{"4 header too short", shortHeader, allScopes},
		{"4 GRE", ip4(s4, 0, 0, transport(protoGRE, guardedPort, 8)), hostScopes},
		{"4 echo", ip4(s4, 0, 0, icmp(protoICMP, 8, 0)), hostScopes},
		{"4 port unreachable", ip4(s4, 0, 0, icmp(protoICMP, 3, 3)), hostScopes},
		{"4 fragmentation needed", ip4(s4, 0, 8, icmp(protoICMP, 3, 4)), none},
		{"4 carrying ICMPv6", ip4(s4, 0, 0, icmp(protoIC6, 135, 0)), hostScopes},
		{"4 first fragment", ip4(s4, moreFragments, 0, guarded), allScopes},
		{"4 tiny first fragment", ip4(s4, moreFragments, 0, guarded.cutTo(8)), allScopes},
		{"4 first fragment, open port", ip4(s4, moreFragments, 0, open.cutTo(8)), closedHostScope},
		{"4 first fragment, port in the padding", append(ip4(s4, moreFragments, 0, open.cutTo(0)), open.bytes...), allScopes},
		{"4 later fragment", ip4(s4, moreFragments|1, 0, guarded), closedHostScope},
		{"4 last fragment", ip4(s4, 185, 0, udp(guardedPort)), closedHostScope},
		{"4 later ICMP fragment", ip4(s4, 1, 0, icmp(protoICMP, 3, 4)), hostScopes},
		{"4 cut in the ports", ip4(s4, 0, 0, open.cutTo(3)), allScopes},
		{"4 cut in the header", ip4(s4, 0, 0, guarded)[:33], none},
		{"4 VLAN", tagged(ip4(s4, 0, 0, guarded), dot1Q), allScopes},
		{"4 QinQ", tagged(ip4(s4, 0, 0, guarded), dot1AD, dot1Q), allScopes},
		{"4 QinQ, options, open port", tagged(ip4(s4, 0, 12, open), dot1Q, dot1Q), closedHostScope},
		{"three tags", tagged(ip4(s4, 0, 0, guarded), dot1AD, dot1Q, dot1Q), none},
		{"cut in the tag", tagged(ip4(s4, 0, 0, guarded), dot1Q)[:17], none},
		{"ARP", ethernet(unix.ETH_P_ARP, ip4(s4, 0, 0, guarded)[14:]), none},

		{"6 TCP", ip6(s6, guarded), allScopes},
		{"6 UDP", ip6(s6, udp(guardedPort)), allScopes},
		{"6 reply", ip6(s6, reply), none},
		{"6 reply, extension", ip6(s6, reply.behindChain(1)), none},
		{"6 SYN to a client port", ip6(s6, syn(clientPort)), hostScopes},
		{"6 NTP answer", ip6(s6, udp(clientPort).from(123)), none},
		{"6 other port", ip6(s6, tcp(otherPort)), hostScopes},
		{"6 open port", ip6(s6, open), closedHostScope},
		{"6 every extension", ip6(s6, guarded.behind(destOpts, 16).behind(authentic, 28).behind(routing, 24).behind(hopByHop, 8)), allScopes},
		{"6 every extension, open port", ip6(s6, open.behind(destOpts, 16).behind(authentic, 28).behind(routing, 24).behind(hopByHop, 8)), closedHostScope},
		{"6 port beyond the first page", ip6(s6, open.behind(destOpts, 2048).behind(routing, 2048)), closedHostScope},
		{"6 longest chain", ip6(s6, open.behindChain(8)), closedHostScope},
		{"6 chain too long", ip6(s6, open.behindChain(9)), allScopes},
		{"6 cut in the chain", ip6(s6, open.behindChain(2).cutTo(10)), allScopes},
		{"6 no next header", ip6(s6, payload{protocol: unix.IPPROTO_NONE}), hostScopes},
		{"6 echo", ip6(s6, icmp(protoIC6, 128, 0)), hostScopes},
		{"6 packet too big", ip6(s6, icmp(protoIC6, 2, 0)), none},
		{"6 router solicitation", ip6(s6, icmp(protoIC6, 133, 0)), none},
		{"6 router advertisement", ip6(s6, icmp(protoIC6, 134, 0)), none},
		{"6 neighbour solicitation", ip6(s6, icmp(protoIC6, 135, 0)), none},
		{"6 neighbour advertisement", ip6(s6, icmp(protoIC6, 136, 0)), none},
		{"6 redirect", ip6(s6, icmp(protoIC6, 137, 0)), none},
		{"6 listener query", ip6(s6, icmp(protoIC6, 130, 0).behind(hopByHop, 8)), none},
		{"6 listener report", ip6(s6, icmp(protoIC6, 143, 0).behind(hopByHop, 8)), none},
		{"6 router renumbering", ip6(s6, icmp(protoIC6, 138, 0)), hostScopes},
		{"6 first fragment", ip6(s6, guarded.fragmentAt(0)), allScopes},
		{"6 first fragment, open port", ip6(s6, open.behindChain(1).fragmentAt(0)), closedHostScope},
		{"6 first fragment, no port", ip6(s6, open.behindChain(1).cutTo(8).fragmentAt(0)), allScopes},
		{"6 first fragment, port in the padding", append(ip6(s6, open.behindChain(1).cutTo(8).fragmentAt(0)), open.bytes...), allScopes},
		{"6 later fragment", ip6(s6, guarded.fragmentAt(8)), closedHostScope},
		{"6 later fragment of a chain", ip6(s6, guarded.behindChain(1).fragmentAt(1232)), closedHostScope},
		{"6 later ICMP fragment", ip6(s6, icmp(protoIC6, 135, 0).fragmentAt(8)), hostScopes},
		{"6 cut in the ports", ip6(s6, open.cutTo(3)), allScopes},
		{"6 cut in the header", ip6(s6, guarded)[:53], none},
		{"6 VLAN", tagged(ip6(s6, guarded), dot1Q), allScopes},
		{"6 QinQ, extension, open port", tagged(ip6(s6, open.behindChain(1)), dot1AD, dot1Q), closedHostScope},
	}
}

func TestParsing(t *testing.T) {
	f := newFilter(t, 10)
	must(t, f.Put(maps.All(until(forever, prefix("192.0.2.1/32"), prefix("192.0.2.3/32"), prefix("2001:db8::/64")))))
	must(t, f.SetAllowed(maps.All(until(forever, prefix("192.0.2.3/32"), prefix("2001:db8::3/128")))))
	spared := slices.Concat(parseCases(addr("192.0.2.2"), addr("2001:db8:0:1::1")), parseCases(addr("192.0.2.3"), addr("2001:db8::3")))

	for _, scope := range []droppedIn{portScope, hostScope, closedHostScope} {
		scope.apply(f)
		for _, c := range parseCases(addr("192.0.2.1"), addr("2001:db8::1")) {
			if got, want := drops(t, f, c.frame), c.want&scope != 0; got != want {
				t.Errorf("%s, scope %03b: dropped = %v, want %v", c.name, scope, got, want)
			}
		}
		for _, c := range spared {
			if drops(t, f, c.frame) {
				t.Errorf("%s, scope %03b: dropped from an innocent or allowed source", c.name, scope)
			}
		}
	}
}
