package lanes

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/pow/digest"
)

func eachVectorEngine(t *testing.T, test func(*testing.T, Hasher, *rand.ChaCha8)) {
	if len(vectorEngines()) == 0 {
		t.Skip("no kernels for this CPU")
	}
	for _, engine := range vectorEngines() {
		t.Run(engine.Name, func(t *testing.T) { test(t, engine.New(), rand.NewChaCha8([32]byte{})) })
	}
}

// The algorithms come in random order, since they share their rows.
func TestSumAgreesWithDigest(t *testing.T) {
	eachVectorEngine(t, func(t *testing.T, hasher Hasher, random *rand.ChaCha8) {
		for range 100 * digest.Count {
			var in Batch // The first state stays zero.
			for i := range in[1:] {
				_, _ = random.Read(in[1+i][:])
			}
			algorithm, got := digest.Algorithm(random.Uint64()%digest.Count), in
			hasher.Sum(&got, algorithm)
			for i := range in {
				if want := algorithm.Sum(in[i]); got[i] != want {
					t.Fatalf("algorithm %d, lane %d, of %x: got %x, want %x", algorithm, i, in[i], got[i], want)
				}
			}
		}
	})
}

func TestSeedAgreesWithPortable(t *testing.T) {
	eachVectorEngine(t, func(t *testing.T, hasher Hasher, random *rand.ChaCha8) {
		for _, salt := range []uint64{0, math.MaxUint32 - 5, math.MaxUint64 - 5, random.Uint64()} {
			var subject [32]byte
			_, _ = random.Read(subject[:])
			var got, want Batch
			hasher.Seed(&got, &subject, salt)
			portable{}.Seed(&want, &subject, salt)
			if got != want {
				t.Errorf("salt %#x: got %x, want %x", salt, got, want)
			}
		}
	})
}

func TestSingleSumAgreesWithDigest(t *testing.T) {
	for algorithm := range digest.Algorithm(digest.Count) {
		var state [32]byte
		for range 300 {
			got, want := Sum(algorithm, state), algorithm.Sum(state)
			if got != want {
				t.Fatalf("algorithm %d of %x: got %x, want %x", algorithm, state, got, want)
			}
			state = want
		}
	}
}

func BenchmarkSum(b *testing.B) {
	for _, engine := range Engines() {
		for algorithm := range digest.Algorithm(digest.Count) {
			b.Run(fmt.Sprint(engine.Name, "/", algorithm), func(b *testing.B) {
				hasher, batch := engine.New(), new(Batch)
				for b.Loop() {
					hasher.Sum(batch, algorithm)
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*Width), "ns/state")
			})
		}
	}
}
