package bpf

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// modelMeter counts passes by the second.
type modelMeter map[int]int

func (m modelMeter) spend(now, budget int) bool {
	second, elapsed := now/1000, now%1000
	if budget > 0 && m[second]+m[second-1]*(1000-elapsed)/1000 >= budget {
		return false
	}
	m[second]++
	return true
}

func TestRandomTrafficMatchesTheModel(t *testing.T) {
	rates := Rates{Datagrams: 7, ProvenDatagrams: 11, SYNs: 4, SYNCeiling: 9}
	f := newBudgeted(t, rates, Sizes{})
	random := rand.New(rand.NewPCG(5, 6))
	type meterKey struct {
		purpose string
		source  netip.Prefix
	}
	meters, known, proven := map[meterKey]modelMeter{}, map[netip.Prefix]bool{}, map[netip.Prefix]bool{}
	now, verdicts := 0, map[bool]int{}
	spend := func(purpose string, source netip.Prefix, budget int) bool {
		key := meterKey{purpose, source}
		if meters[key] == nil {
			meters[key] = modelMeter{}
		}
		return meters[key].spend(now, budget)
	}

	for step := range 30_000 {
		if now += random.IntN(20); random.IntN(500) == 0 {
			now += random.IntN(15_000)
		}
		setClock(f, now)
		source := host(random.IntN(2), uint32(random.IntN(3)))
		remote, frame := netip.AddrPortFrom(source.Addr(), senderPort), datagramFrom(source)
		var want bool
		switch choice := random.IntN(200); {
		case choice == 0 && known[source]:
			must(t, f.Budgets().AddKnown(source, forever.Add(1)))
			delete(known, source)
			delete(meters, meterKey{"known", source})
			continue
		case choice == 0:
			must(t, f.Budgets().AddKnown(source, forever))
			known[source] = true
			continue
		case choice == 1 && proven[source]:
			must(t, f.Budgets().RemoveFlow(remote, guardedPort))
			delete(proven, source)
			delete(meters, meterKey{"flow", source})
			continue
		case choice == 1:
			must(t, f.Budgets().AddFlow(remote, guardedPort))
			proven[source] = true
			continue
		case choice < 70 && known[source]:
			frame, want = synFrom(source), spend("known SYNs", netip.Prefix{}, rates.SYNCeiling)
		case choice < 70:
			frame, want = synFrom(source), spend("SYNs", source, rates.SYNs) && spend("SYNs", netip.Prefix{}, rates.SYNCeiling)
		case proven[source]:
			want = spend("flow", source, rates.ProvenDatagrams)
		case known[source]:
			want = spend("known", source, rates.Datagrams)
		default:
			want = spend("stranger", source, rates.Datagrams)
		}
		if verdicts[want]++; drops(t, f, frame) == want {
			t.Fatalf("step %d, at %d ms: passed = %v for % x", step, now, !want, frame)
		}
	}
	if verdicts[true] < 5000 || verdicts[false] < 5000 {
		t.Errorf("the run was one-sided: %v", verdicts)
	}
}

// modelCharges says which budgets a frame must pass.
func modelCharges(frame []byte) (datagram, syn bool) {
	protocol, header, ok := modelLocate(frame)
	isChain := slices.Contains(modelExtensions, protocol) && frameFamily(frame) == familyV6
	switch {
	case !ok:
		return false, false
	case isChain:
		return true, true
	case len(header) >= 8 && be.Uint16(header[2:]) != guardedPort:
		return false, false
	}
	return protocol == protoUDP, protocol == protoTCP && (len(header) < 16 || header[13]&(flagSYN|flagACK) == flagSYN)
}

func frameFamily(frame []byte) int {
	if ethertype, _ := modelUntag(frame); ethertype == unix.ETH_P_IP {
		return familyV4
	}
	return familyV6
}

// modelLocate finds what follows IP, in any but a later fragment.
func modelLocate(frame []byte) (protocol byte, header []byte, ok bool) {
	switch ethertype, packet := modelUntag(frame); {
	case ethertype == unix.ETH_P_IP && len(packet) >= 20:
		headerLength, field, protocol := int(packet[0]&15)*4, be.Uint16(packet[6:]), packet[9]
		if field&moreFragments != 0 {
			packet = packet[:min(len(packet), int(be.Uint16(packet[2:])))]
		}
		return protocol, from(packet, headerLength), headerLength >= 20 && field&0x1fff == 0
	case ethertype == unix.ETH_P_IPV6 && len(packet) >= 40:
		return modelChain(packet)
	}
	return 0, nil, false
}
