package nft

import (
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Each connection is looked at twice. Its SYN is counted, because "ct count" takes no connection later than
// that, but a SYN may be forged and so decides nothing. The verdict comes with the packet that completes the
// handshake, which the server does not get if it is a refusal. docs/internals/kernel.md has the whole story.

const (
	slotSetSize = 1 << 18
	// memory is how long a source that stays away is remembered.
	memory = time.Hour
	// Counting walks the source's connections, so one that is over its cap has only this many SYNs a second counted.
	countedWhileOver = 20

	flagSYN, flagRST, flagACK = 0x02, 0x04, 0x10
	stateNew, statusAssured   = 1 << 3, 1 << 2
)

// label is one of a tracked connection's 128 bits. Other programs count theirs from 0.
type label int

const (
	opening label = 123 + iota
	overSourceCap
	overSubnetCap
	judged
	refused
)

// level is the source or its subnet.
type level struct {
	name             string
	over             label
	tooMany, tooFast Refusal
}

var (
	sourceLevel = level{"source", overSourceCap, SourceFull, SourceRate}
	subnetLevel = level{"subnet", overSubnetCap, SubnetFull, SubnetRate}
)

// setUse names what a set remembers about its addresses.
type setUse string

const (
	seen      setUse = "seen"
	welcome   setUse = "welcome"
	opened    setUse = "opened"
	crowded   setUse = "crowded"
	completed setUse = "completed"
	attempts  setUse = "attempts"
)

// slotChain runs after connection tracking and before DNAT, where a port that is forwarded still looks local.
var slotChain = &nftables.Chain{
	Table: table, Name: "slots", Type: nftables.ChainTypeFilter,
	Hooknum: nftables.ChainHookPrerouting, Priority: new(*nftables.ChainPriorityNATDest - 10),
	Policy: new(nftables.ChainPolicyAccept),
}

// slotRules is the part of the table that enforces Slots.
type slotRules struct {
	observe  bool
	chains   []*nftables.Chain
	rules    []*nftables.Rule
	sets     []*nftables.Set
	elements map[*nftables.Set][]nftables.SetElement
	counters []*nftables.CounterObj
}

func newSlotRules(slots Slots) *slotRules {
	r := &slotRules{observe: slots.Observe, chains: []*nftables.Chain{slotChain}, elements: map[*nftables.Set][]nftables.SetElement{}}
	// Nearly every packet to a service belongs to a connection that has been let in.
	r.rules = append(r.rules, rule(slotChain, tracked(expr.CtKeyLABELS), masked(labelBits(judged, refused)...), equals(labelBits(judged)...), accept))
	for _, s := range slots.Services {
		r.addService(s)
	}
	return r
}

func (r *slotRules) chain(name string) (add func(...clause), enter clause) {
	chain := &nftables.Chain{Table: table, Name: name}
	r.chains = append(r.chains, chain)
	add = func(clauses ...clause) { r.rules = append(r.rules, rule(chain, clauses...)) }
	return add, clause{&expr.Verdict{Kind: expr.VerdictGoto, Chain: name}}
}

func (r *slotRules) use(set *nftables.Set) *nftables.Set {
	if !hasSet(r.sets, set.Name) {
		r.sets = append(r.sets, set)
	}
	return set
}

func (r *slotRules) addService(s Service) {
	prefix, suffix, counter := setPrefix(s.Name), limitsSuffix(s), completedCounter(s.Name)
	r.counters = append(r.counters, counter)
	ports := r.use(&nftables.Set{Table: table, ID: 1, Name: prefix + "ports" + suffix, KeyType: nftables.TypeInetService})
	for _, port := range s.Ports {
		r.elements[ports] = append(r.elements[ports], nftables.SetElement{Key: binaryutil.BigEndian.PutUint16(port)})
	}
	onPacket, toService := r.chain(prefix + "packet")
	onSYN, toSYN := r.chain(prefix + "syn")
	onACK, toACK := r.chain(prefix + "ack")
	tcp := protocol(unix.IPPROTO_TCP)
	r.rules = append(r.rules, rule(slotChain, tcp, transportBytes(2, 2), in(ports), toService))

	onPacket(has(refused), tcp, tcpFlags(flagRST, 0), reset)
	onPacket(has(judged), accept)
	onPacket(tracked(expr.CtKeyDIRECTION), equals(1), accept)
	onPacket(has(opening), tcp, tcpFlags(flagSYN|flagRST, 0), toACK)
	onPacket(has(opening), accept)
	// A container's own connections to the same port elsewhere pass here too.
	toHost := slices.Concat(clause{&expr.Fib{Register: register, FlagDADDR: true, ResultADDRTYPE: true}}, equals(word(unix.RTN_LOCAL)...))
	onPacket(tcp, tcpFlags(flagSYN|flagRST|flagACK, flagSYN), tracked(expr.CtKeySTATE), masked(word(stateNew)...), differs(word(0)...),
		meta(expr.MetaKeyIIF), differs(word(loopbackIndex)...), toHost, mark(opening), toSYN)

	// Connection tracking assures a connection once its client has acknowledged the server's sequence number.
	// The server would also take a FIN for that, which would go uncounted.
	unproven := drop[1:]
	if r.observe {
		unproven = accept
	}
	onACK(tracked(expr.CtKeySTATUS), masked(word(statusAssured)...), equals(word(0)...), unproven)
	onACK(mark(judged), clause{&expr.Objref{Type: int(nftables.ObjTypeCounter), Name: counter.Name}})

	for i, n := range s.Networks {
		count, toCount := r.chain(fmt.Sprint(prefix, "count_", i))
		judge, toJudge := r.chain(fmt.Sprint(prefix, "judge_", i))
		addr := n.Prefix.Addr()
		within := sourceBits(shapeOf(n.Prefix))
		if within = append(within, equals(addr.AsSlice()...)...); n.Prefix.Bits() == 0 {
			within = familyOf(addr.BitLen())
		}
		onSYN(within, toCount)
		onACK(within, toJudge)
		r.addNetwork(s.Name, suffix, n, count, judge)
	}
}

func (r *slotRules) addNetwork(service, suffix string, n Network, count, judge func(...clause)) {
	addr := n.Prefix.Addr()
	key := func(a Allowance) clause { return sourceBits(shape{addrBits: addr.BitLen(), bits: a.Bits}) }
	judge(key(n.Source), update(r.use(lastingSet(service, seen, addr)), memory, &expr.Counter{}))
	if !r.observe {
		unlessAllowed := clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: sourceChain.Name}}
		count(unlessAllowed)
		judge(unlessAllowed)
	}
	refuse := func(why Refusal) clause {
		if r.observe {
			return slices.Concat(report(service, why), accept)
		}
		return slices.Concat(report(service, why), mark(refused), protocol(unix.IPPROTO_TCP), reset)
	}
	welcomed := r.use(lastingSet(service, welcome, addr))
	stranger := append(key(n.Source), &expr.Lookup{SourceRegister: register, SetName: welcomed.Name, Invert: true})

	for _, l := range []level{sourceLevel, subnetLevel} {
		a := n.Source
		if l == subnetLevel {
			a = n.Subnet
			judge(key(n.Source), in(welcomed), accept)
		}
		set := func(use setUse) *nftables.Set { return r.use(countingSet(service, l, use, addr, suffix)) }
		// The lookup matches only while the element's limit is exceeded.
		count(key(a), in(set(crowded)), mark(l.over), accept)
		overCap := &expr.Dynset{
			SrcRegKey: register, SetName: set(opened).Name, Operation: unix.NFT_DYNSET_OP_ADD,
			Exprs: []expr.Any{&expr.Connlimit{Count: uint32(a.Connections), Flags: expr.NFT_CONNLIMIT_F_INV}},
		}
		count(key(a), clause{overCap}, mark(l.over), report(service, Crowded),
			key(a), update(set(crowded), 2*time.Second, over(countedWhileOver, expr.LimitTimeSecond, countedWhileOver)))

		perHour := max(1, uint64(float64(a.Attempts)/n.Window.Hours()))
		judge(stranger, key(a), update(set(attempts), max(n.Window, time.Second), over(perHour, expr.LimitTimeHour, a.Attempts)), refuse(l.tooFast))
		// Whatever the SYNs say, nobody is over a cap who has not completed that many handshakes.
		judge(key(a), update(set(completed), memory, over(1, expr.LimitTimeHour, a.Connections)), has(l.over), refuse(l.tooMany))
		if l == sourceLevel {
			count(has(l.over), accept)
		}
	}
}

func setPrefix(service string) string { return "service_" + service + "_" }

// limitsSuffix gives new limits new sets, since an element keeps the limit that it was made with.
func limitsSuffix(s Service) string {
	return fmt.Sprintf("_%08x", crc32.ChecksumIEEE(fmt.Append(nil, s)))
}

func completedCounter(service string) *nftables.CounterObj {
	return &nftables.CounterObj{Table: table, Name: setPrefix(service) + "completed"}
}

// lastingSet outlives a change of limits.
func lastingSet(service string, use setUse, like netip.Addr) *nftables.Set {
	version, key := "_v6", nftables.TypeIP6Addr
	if like.Is4() {
		version, key = "_v4", nftables.TypeIPAddr
	}
	// "ct count" takes no timeout: its element goes with the last connection.
	return &nftables.Set{
		Table: table, ID: 1, Name: setPrefix(service) + string(use) + version, KeyType: key,
		Dynamic: true, HasTimeout: use != opened, Size: slotSetSize,
	}
}

func countingSet(service string, l level, use setUse, like netip.Addr, suffix string) *nftables.Set {
	set := lastingSet(service, use, like)
	set.Name += "_" + l.name + suffix
	return set
}

var reset = clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}

func word(n uint32) []byte          { return binaryutil.NativeEndian.PutUint32(n) }
func tracked(key expr.CtKey) clause { return clause{&expr.Ct{Register: register, Key: key}} }

func tcpFlags(mask, want byte) clause {
	return slices.Concat(transportBytes(13, 1), masked(mask), equals(want))
}

func labelBits(labels ...label) []byte {
	bits := make([]byte, 16)
	for _, l := range labels {
		bits[l/8] |= 1 << (l % 8)
	}
	return bits
}

func has(l label) clause {
	return slices.Concat(tracked(expr.CtKeyLABELS), masked(labelBits(l)...), differs(make([]byte, 16)...))
}

func mark(l label) clause {
	return clause{&expr.Immediate{Register: register, Data: labelBits(l)}, &expr.Ct{Register: register, SourceRegister: true, Key: expr.CtKeyLABELS}}
}

// update adds or refreshes the loaded address, and matches if its element's expression does.
func update(set *nftables.Set, timeout time.Duration, e expr.Any) clause {
	return clause{&expr.Dynset{SrcRegKey: register, SetName: set.Name, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: timeout, Exprs: []expr.Any{e}}}
}

func over(rate uint64, per expr.LimitTime, burst int) *expr.Limit {
	return &expr.Limit{Type: expr.LimitTypePkts, Over: true, Rate: rate, Unit: per, Burst: uint32(burst)}
}

func report(service string, why Refusal) clause {
	return clause{&expr.Log{Key: 1<<unix.NFTA_LOG_GROUP | 1<<unix.NFTA_LOG_PREFIX, Group: logGroup, Data: []byte(service + " " + string(why))}}
}
