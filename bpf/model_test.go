package bpf

import (
	"errors"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var modelExtensions = []byte{hopByHop, routing, fragment, authentic, destOpts}

func modelUntag(frame []byte) (ethertype uint16, packet []byte) {
	ethertype, packet = be.Uint16(frame[12:]), frame[14:]
	for range 2 {
		if (ethertype == unix.ETH_P_8021Q || ethertype == unix.ETH_P_8021AD) && len(packet) >= 4 {
			ethertype, packet = be.Uint16(packet[2:]), packet[4:]
		}
	}
	return ethertype, packet
}

// modelScopes says, in plain Go, in which scopes a banned source's frame is dropped.
func modelScopes(frame []byte) droppedIn {
	switch ethertype, packet := modelUntag(frame); {
	case ethertype == unix.ETH_P_IP && len(packet) >= 20:
		return modelIP4(packet)
	case ethertype == unix.ETH_P_IPV6 && len(packet) >= 40:
		return modelIP6(packet)
	}
	return none
}

func from(packet []byte, offset int) []byte { return packet[min(offset, len(packet)):] }

func modelIP4(packet []byte) droppedIn {
	headerLength, field, protocol := int(packet[0]&15)*4, be.Uint16(packet[6:]), packet[9]
	if field&moreFragments != 0 {
		packet = packet[:min(len(packet), int(be.Uint16(packet[2:])))]
	}
	rest := from(packet, headerLength)
	switch {
	case headerLength < 20:
		return allScopes
	case field&0x1fff != 0:
		return modelLaterFragment(protocol == protoTCP || protocol == protoUDP)
	case protocol == protoICMP && len(rest) >= 4 && rest[0] == 3 && rest[1] == 4:
		return none
	}
	return modelTransport(protocol, rest)
}

// modelChain skips the extension headers. It stops at one that it cannot pass.
func modelChain(packet []byte) (protocol byte, rest []byte, isFirst bool) {
	protocol, offset := packet[6], 40
	for seen := 0; slices.Contains(modelExtensions, protocol); seen++ {
		header := from(packet, offset)
		if seen == 8 || len(header) < 4 {
			break
		}
		switch {
		case protocol == fragment && be.Uint16(header[2:]) >= 8:
			return header[0], nil, false
		case protocol == fragment:
			offset += 8
			packet = packet[:min(len(packet), 40+int(be.Uint16(packet[4:])))]
		case protocol == authentic:
			offset += int(header[1])*4 + 8
		default:
			offset += int(header[1])*8 + 8
		}
		protocol = header[0]
	}
	return protocol, from(packet, offset), true
}

func modelIP6(packet []byte) droppedIn {
	protocol, rest, isFirst := modelChain(packet)
	isExtension := slices.Contains(modelExtensions, protocol)
	if !isFirst {
		return modelLaterFragment(protocol == protoTCP || protocol == protoUDP || isExtension)
	}
	if isExtension {
		return allScopes
	}
	if protocol == protoIC6 && len(rest) >= 4 && slices.Contains([]byte{2, 130, 131, 132, 133, 134, 135, 136, 137, 143}, rest[0]) {
		return none
	}
	return modelTransport(protocol, rest)
}

func modelLaterFragment(mayHavePorts bool) droppedIn {
	if mayHavePorts {
		return closedHostScope
	}
	return hostScopes
}

func modelTransport(protocol byte, header []byte) droppedIn {
	switch {
	case protocol != protoTCP && protocol != protoUDP:
		return hostScopes
	case len(header) < 4 || be.Uint16(header[2:]) == guardedPort:
		return allScopes
	case be.Uint16(header[2:]) == keptOpenPort:
		return closedHostScope
	case be.Uint16(header[2:]) != clientPort:
	case protocol == protoTCP && len(header) >= 16 && header[13]&(flagACK|flagRST) != 0,
		protocol == protoUDP && slices.Contains([]uint16{53, 123}, be.Uint16(header)):
		return none
	}
	return hostScopes
}

// randomPrefix draws from a small space, so that prefixes nest and repeat.
func randomPrefix(random *rand.Rand) netip.Prefix {
	a, b, c := byte(random.IntN(4)), byte(random.IntN(16)), byte(random.IntN(4))
	source, lengths := netip.AddrFrom4([4]byte{10, a, b, c}), []int{32, 32, 32, 32, 32, 32, 31, 24, 23}
	if random.IntN(2) == 0 {
		source, lengths = netip.AddrFrom16([16]byte{0x20, a, 5: b, 7: c, 15: c & 1}), []int{64, 64, 64, 64, 64, 64, 128, 63, 48}
	}
	if random.IntN(200) == 0 {
		lengths = []int{15, 16, 17}
	}
	return netip.PrefixFrom(source, lengths[random.IntN(len(lengths))]).Masked()
}

func holds(list entries, source netip.Addr) bool {
	for p := range list {
		if p.Contains(source) {
			return true
		}
	}
	return false
}

func TestRandomOperationsMatchTheModel(t *testing.T) {
	const capacity = 64
	f := loadWith(t, Options{Capacity: 8, Overflow: capacity - 8, Spare4: 16})
	random := rand.New(rand.NewPCG(3, 4))
	bans, allowed := entries{}, entries{}
	expiries := []time.Time{forever, time.Now().Add(time.Hour), time.Now().Add(2 * time.Hour)}
	crowded := append(crowd(f, familyV4, 20), crowd(f, familyV6, 10)...)
	pick := func() netip.Prefix {
		if random.IntN(2) == 0 {
			return crowded[random.IntN(len(crowded))]
		}
		return randomPrefix(random)
	}
	randomList := func(size int) entries {
		list := entries{}
		for range size {
			list[pick()] = expiries[random.IntN(len(expiries))]
		}
		return list
	}
	var refusals, spills int

	for step := range 5000 {
		p := pick()
		_, present := bans[p]
		switch choice := random.IntN(100); {
		case choice < 55:
			expires := expiries[random.IntN(len(expiries))]
			err := f.Put(maps.All(until(expires, p)))
			if full := !present && len(bans) == capacity; full != errors.Is(err, ErrFull) {
				t.Fatalf("step %d: Put with %d bans: %v", step, len(bans), err)
			} else if full {
				refusals++
				break
			}
			must(t, err)
			bans[p] = expires
		case choice < 70:
			must(t, f.Delete(p))
			delete(bans, p)
		case choice < 75:
			must(t, f.Put(maps.All(until(time.Now().Add(-time.Second), p))))
			delete(bans, p)
		case choice < 94 && (present || len(bans) < capacity):
			putExpired(t, f, p)
			delete(bans, p)
		case choice < 97:
			f.nextSweep = 0
			must(t, f.Check())
		case choice < 99:
			allowed = randomList(random.IntN(10))
			must(t, f.SetAllowed(maps.All(allowed)))
		default:
			bans = randomList(random.IntN(capacity))
			must(t, f.Replace(maps.All(bans)))
		}
		spills += len(f.spill.entries)

		for _, source := range []netip.Addr{p.Addr(), pick().Addr(), pick().Addr()} {
			if got, want := drops(t, f, frameFrom(source, udp(guardedPort))), holds(bans, source) && !holds(allowed, source); got != want {
				t.Fatalf("step %d: %v dropped = %v, want %v", step, source, got, want)
			}
		}
		if got := readBans(t, f); !maps.EqualFunc(got, bans, func(a, b time.Time) bool { return a.Sub(b).Abs() < time.Minute }) {
			t.Fatalf("step %d: read back %v, want %v", step, got, bans)
		}
	}
	if refusals == 0 || spills == 0 {
		t.Errorf("the run was too gentle: %d refusals, %d spills", refusals, spills)
	}
}
