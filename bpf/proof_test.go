package bpf

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/bpf/bpftest"
)

func TestOnlyTheNumberThatWasSentProvesAnAddress(t *testing.T) {
	eachFamily(t, func(t *testing.T, source func(uint32) netip.Prefix) {
		f := newBudgeted(t, Rates{SYNCeiling: 3}, Sizes{})
		client, other := source(1), source(2)
		expectPasses(t, f, "before the ceiling", synFrom(other), 5, 3)

		sent := tagged(synFrom(client), unix.ETH_P_8021Q)
		run := ebpf.RunOptions{Data: sent, DataOut: make([]byte, 2*len(sent))}
		verdict, err := f.Program().Run(&run)
		if must(t, err); verdict != bpftest.Transmit || len(run.DataOut) != len(sent) {
			t.Fatalf("verdict %d, with %d bytes for %d", verdict, len(run.DataOut), len(sent))
		}
		number := run.DataOut[len(sent)-12:][:4]
		reset := func(from netip.Prefix, port uint16, sequence []byte) {
			p := tcp(guardedPort).from(port).flagged(flagRST)
			copy(p.bytes[4:], sequence)
			expectPasses(t, f, "a reset", frameFrom(from.Addr(), p), 1, 1)
		}
		wrong := slices.Clone(number)
		wrong[0]++
		reset(other, senderPort, number)
		reset(client, senderPort+1, number)
		reset(client, senderPort, wrong)
		expectPasses(t, f, "with another's number", synFrom(other), 1, 0)
		expectPasses(t, f, "with a wrong number", synFrom(client), 1, 0)
		reset(client, senderPort, number)
		expectPasses(t, f, "once proven, up to a ceiling of its own", synFrom(client), 5, 3)
	})
}
