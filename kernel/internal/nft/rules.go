package nft

import (
	"net"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

const description = "table inet hv_edge"

var (
	table = &nftables.Table{Family: nftables.TableFamilyINet, Name: "hv_edge"}
	// scopeChain picks the packets that a ban covers. It runs ahead of the raw
	// table, connection tracking and NAT, for forwarded packets too.
	scopeChain = &nftables.Chain{
		Table: table, Name: "prerouting", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: new(*nftables.ChainPriorityRaw - 10),
		Policy: new(nftables.ChainPolicyAccept),
	}
	// sourceChain looks their source up: allowed sets first, then banned ones.
	sourceChain = &nftables.Chain{Table: table, Name: "sources"}
	dropCounter = &nftables.CounterObj{Table: table, Name: "dropped"}
)

const (
	register      = 1
	loopbackIndex = 1 // in every network namespace
)

// clause is part of a rule.
type clause = []expr.Any

var (
	// accept leaves this table only; the host's other rules still apply.
	accept      = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
	checkSource = clause{&expr.Verdict{Kind: expr.VerdictGoto, Chain: sourceChain.Name}}
	drop        = clause{&expr.Objref{Type: int(nftables.ObjTypeCounter), Name: dropCounter.Name}, &expr.Verdict{Kind: expr.VerdictDrop}}
)

func scopeRules(state layer.State, ports *nftables.Set) (rules []*nftables.Rule) {
	scope := state.Scope
	add := func(clauses ...clause) { rules = append(rules, rule(scopeChain, clauses...)) }
	onPort := checkSource
	if scope.WholeHost {
		onPort = accept
	}
	add(meta(expr.MetaKeyIIF), equals(binaryutil.NativeEndian.PutUint32(loopbackIndex)...), accept)
	add(protocol(unix.IPPROTO_TCP), transportBytes(2, 2), in(ports), onPort)
	add(protocol(unix.IPPROTO_UDP), transportBytes(2, 2), in(ports), onPort)
	if !scope.WholeHost {
		return rules
	}

	add(family(unix.NFPROTO_IPV4), protocol(unix.IPPROTO_ICMP),
		transportBytes(0, 1), equals(layer.ICMPUnreachable), transportBytes(1, 1), equals(layer.ICMPFragmentationNeeded), accept)
	for _, kind := range layer.EssentialICMPv6() {
		add(family(unix.NFPROTO_IPV6), protocol(unix.IPPROTO_ICMPV6), transportBytes(0, 1), equals(kind), accept)
	}
	if len(scope.KeepOpen) > 0 {
		// A later fragment shows no port, and is useless unless the first one passed.
		offset6 := clause{&expr.Exthdr{DestRegister: register, Op: expr.ExthdrOpIpv6, Type: unix.IPPROTO_FRAGMENT, Offset: 2, Len: 2}}
		add(family(unix.NFPROTO_IPV4), networkBytes(6, 2), masked(0x1f, 0xff), differs(0, 0), accept)
		add(family(unix.NFPROTO_IPV6), offset6, masked(0xff, 0xf8), differs(0, 0), accept)
	}
	for _, r := range state.ClientPorts {
		toClient := slices.Concat(transportBytes(2, 2), between(r.First, r.Last))
		// Reassembly cuts a first fragment to a multiple of 8 bytes, so the flags count only if it holds 16.
		add(protocol(unix.IPPROTO_TCP), toClient, transportBytes(12, 4), masked(0, layer.ReplyFlags, 0, 0), differs(0, 0, 0, 0), accept)
		for _, port := range layer.ReplySourcePorts() {
			add(protocol(unix.IPPROTO_UDP), toClient, transportBytes(0, 2), equals(binaryutil.BigEndian.PutUint16(port)...), accept)
		}
	}
	add(checkSource)
	return rules
}

// sourceRule applies the verdict to sources whose leading bits are in the set.
func sourceRule(s shape, set *nftables.Set, verdict clause) *nftables.Rule {
	return rule(sourceChain, sourceBits(s), in(set), verdict)
}

// sourceBits loads the leading bits of the source address.
func sourceBits(s shape) clause {
	address := networkBytes(8, net.IPv6len)
	if s.addrBits == 32 {
		address = networkBytes(12, net.IPv4len)
	}
	if s.bits < s.addrBits {
		address = append(address, masked(net.CIDRMask(s.bits, s.addrBits)...)...)
	}
	return slices.Concat(familyOf(s.addrBits), address)
}

func familyOf(addrBits int) clause {
	if addrBits == 32 {
		return family(unix.NFPROTO_IPV4)
	}
	return family(unix.NFPROTO_IPV6)
}

func rule(chain *nftables.Chain, clauses ...clause) *nftables.Rule {
	return &nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(clauses...)}
}

func meta(key expr.MetaKey) clause { return clause{&expr.Meta{Key: key, Register: register}} }
func family(f byte) clause         { return slices.Concat(meta(expr.MetaKeyNFPROTO), equals(f)) }
func protocol(p byte) clause       { return slices.Concat(meta(expr.MetaKeyL4PROTO), equals(p)) }

func networkBytes(offset, n uint32) clause {
	return clause{&expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: n}}
}

func transportBytes(offset, n uint32) clause {
	return clause{&expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: n}}
}

func masked(mask ...byte) clause {
	return clause{&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))}}
}

func equals(value ...byte) clause {
	return clause{&expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: value}}
}

func differs(value ...byte) clause {
	return clause{&expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: value}}
}

func between(first, last uint16) clause {
	return clause{&expr.Range{Op: expr.CmpOpEq, Register: register, FromData: binaryutil.BigEndian.PutUint16(first), ToData: binaryutil.BigEndian.PutUint16(last)}}
}

func in(set *nftables.Set) clause {
	return clause{&expr.Lookup{SourceRegister: register, SetName: set.Name}}
}
