package bpf

import (
	"errors"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// The shortest frame that the kernel will test, and a jumbo one, which takes several buffers.
const shortestFrame, longestFrame = 14, 9014

// referee compares the program's reading of a frame with the model's, in every scope and for each budget.
type referee struct {
	bans, allowed   entries
	scoped          map[droppedIn]*Filter
	datagrams, syns *Filter
	drops           func(testing.TB, *Filter, []byte) bool
}

func newReferee(tb testing.TB) *referee {
	tb.Helper()
	r := &referee{
		bans:      until(forever, prefix("192.0.2.1/32"), prefix("2001:db8::/64"), prefix("0.0.0.0/1"), prefix("::/3")),
		allowed:   until(forever, prefix("32.0.0.0/3"), prefix("2001:db8::3/128")),
		drops:     drops,
		scoped:    map[droppedIn]*Filter{},
		datagrams: exhausted(tb, Rates{Datagrams: 1}),
		syns:      exhausted(tb, Rates{SYNCeiling: 1}),
	}
	for _, scope := range []droppedIn{portScope, hostScope, closedHostScope} {
		f := newFilter(tb, len(r.bans))
		must(tb, errors.Join(f.Put(maps.All(r.bans)), f.SetAllowed(maps.All(r.allowed))))
		scope.apply(f)
		r.scoped[scope] = f
	}
	return r
}

// exhausted returns a filter with every slot taken and every budget spent, so that whatever is charged is dropped.
func exhausted(tb testing.TB, rates Rates) *Filter {
	tb.Helper()
	f := newBudgeted(tb, rates, fourSlots)
	for n := range uint32(8) {
		source := host(int(n%2), n+1)
		drops(tb, f, datagramFrom(source))
		drops(tb, f, synFrom(source))
	}
	return f
}

func modelSource(frame []byte) (source netip.Addr) {
	switch ethertype, packet := modelUntag(frame); {
	case ethertype == unix.ETH_P_IP && len(packet) >= 20:
		return netip.AddrFrom4([4]byte(packet[12:]))
	case ethertype == unix.ETH_P_IPV6 && len(packet) >= 40:
		return netip.AddrFrom16([16]byte(packet[8:]))
	}
	return source
}

func (r *referee) check(t *testing.T, frame []byte) {
	t.Helper()
	source := modelSource(frame)
	banned := holds(r.bans, source) && !holds(r.allowed, source)
	for scope, f := range r.scoped {
		if got := r.drops(t, f, frame); got != (banned && modelScopes(frame)&scope != 0) {
			t.Fatalf("scope %03b: dropped = %v for % x", scope, got, frame)
		}
	}
	datagram, syn := modelCharges(frame)
	if got := r.drops(t, r.datagrams, frame); got != datagram {
		t.Fatalf("charged as a datagram = %v for % x", got, frame)
	}
	if got := r.drops(t, r.syns, frame); got != syn {
		t.Fatalf("charged as a SYN = %v for % x", got, frame)
	}
}

func seedFrames() (frames [][]byte) {
	s4, s6 := addr("192.0.2.1"), addr("2001:db8::1")
	for _, c := range parseCases(s4, s6) {
		frames = append(frames, c.frame)
	}
	for _, p := range []payload{syn(guardedPort), syn(otherPort), tcp(guardedPort).flagged(flagSYN | flagACK), tcp(guardedPort).cutTo(14), udp(guardedPort), udp(otherPort)} {
		frames = append(frames, ip4(s4, 0, 0, p), ip4(s4, 0, 8, p), ip4(s4, moreFragments, 0, p), ip4(s4, 1, 0, p), tagged(ip4(s4, 0, 0, p), unix.ETH_P_8021Q),
			ip6(s6, p), ip6(s6, p.behindChain(8)), ip6(s6, p.fragmentAt(0)), ip6(s6, p.fragmentAt(8)))
	}
	for _, spared := range []string{"192.0.2.2", "32.0.0.1", "2001:db8:0:1::1", "2001:db8::3"} {
		frames = append(frames, frameFrom(addr(spared), syn(guardedPort)))
	}
	return frames
}

func FuzzParser(f *testing.F) {
	r := newReferee(f)
	for _, frame := range seedFrames() {
		f.Add(frame)
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		if len(frame) >= shortestFrame {
			r.check(t, frame[:min(len(frame), longestFrame)])
		}
	})
}

// mutate writes bytes that mean something to the parser, which a fuzzer is slow to find.
func mutate(random *rand.Rand, original []byte) []byte {
	telling := []byte{0, 1, 2, 3, 4, protoTCP, 8, protoUDP, 0x20, routing, fragment, authentic, protoIC6, destOpts, 0x45, 0x81, 129, 144}
	frame := slices.Clone(original)
	for range random.IntN(5) {
		frame[12+random.IntN(min(len(frame)-12, 90))] = telling[random.IntN(len(telling))]
	}
	if random.IntN(4) == 0 {
		frame = frame[:shortestFrame+random.IntN(len(frame)-shortestFrame+1)]
	}
	return frame
}

func TestMutatedFramesMatchTheModel(t *testing.T) {
	r, seeds, random := newReferee(t), seedFrames(), rand.New(rand.NewPCG(1, 2))
	for range 30_000 {
		r.check(t, mutate(random, seeds[random.IntN(len(seeds))]))
	}
}
