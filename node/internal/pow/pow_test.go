package pow

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// The expected value comes from a separate program, built on the RustCrypto crates.
func TestHashChain(t *testing.T) {
	state := wire.Sum([]byte("hv-edge"))
	for i := range uint64(1000) {
		state = Hash(state, wire.Salt(binary.BigEndian.AppendUint64(nil, i)))
	}
	if want := "3f340e343828ede7157ea553cb9887b0fe1a95ed13fb521c71bafcc0dbeed500"; state.String() != want {
		t.Errorf("got %v, want %s", state, want)
	}
}

func TestUpstreamVectors(t *testing.T) {
	type vector struct {
		Label  string
		Inputs []nodetest.Hex `json:"inputs_hex"`
		Salt   wire.Salt      `json:"salt_hex"`
		Bits   uint8          `json:"expected_bits"`
		Hash   wire.Hash      `json:"expected_hash_hex"`
	}
	var file struct {
		Vectors []vector
		Derived []vector `json:"derived_vectors"`
	}
	nodetest.Upstream(t, "pow-vectors.json", &file)
	for _, v := range append(file.Vectors, file.Derived...) {
		if got := Hash(wire.Sum(slices.Concat(v.Inputs...)), v.Salt); got != v.Hash || Bits(got) != v.Bits {
			t.Errorf("%s: got %v (%d bits), want %v (%d)", v.Label, got, Bits(got), v.Hash, v.Bits)
		}
	}
}

func TestBits(t *testing.T) {
	for want, work := range map[uint8]wire.Hash{0: {0x80}, 7: {1}, 17: {2: 0x7f}, 254: {31: 2}, 255: {}} {
		if got := Bits(work); got != want {
			t.Errorf("Bits(%v) = %d, want %d", work, got, want)
		}
	}
}

func TestHashDoesNotAllocate(t *testing.T) {
	var state wire.Hash
	allocations := testing.AllocsPerRun(5, func() {
		for range 100 {
			state = Hash(state, wire.Salt{})
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations in 100 hashes", allocations)
	}
}

func TestSearchFindsFreshSalts(t *testing.T) {
	seen := map[wire.Salt]bool{}
	for _, searcher := range []Searcher{{}, {Background: true}} {
		for _, bits := range []uint8{0, 1, 1, 10} {
			salt, err := searcher.Search(t.Context(), wire.Hash{1}, bits)
			nodetest.Must(t, err)
			if got := Bits(Hash(wire.Hash{1}, salt)); got < bits || seen[salt] {
				t.Errorf("asked for %d bits: got %d, repeated salt %v", bits, got, seen[salt])
			}
			seen[salt] = true
		}
	}
}

func TestSearchCountsAndStops(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var tries atomic.Uint64
	go func() {
		for tries.Load() == 0 {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}()
	if _, err := (Searcher{Tries: &tries}).Search(ctx, wire.Hash{}, 200); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
}

func BenchmarkHash(b *testing.B) {
	var state wire.Hash
	for b.Loop() {
		state = Hash(state, wire.Salt{})
	}
}
