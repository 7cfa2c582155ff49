package pow

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/pow/digest"
	"github.com/hv-edge/hv-edge/node/internal/pow/lanes"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// lopsided has one algorithm far dearer than the others, and one in between.
func lopsided() costs {
	c := costs{seed: 10}
	for algorithm := range c.sum {
		c.sum[algorithm] = 20
	}
	c.sum[digest.Whirlpool], c.sum[digest.Groestl512] = 100, time.Second
	return c
}

func TestPlanDropsLessAsChainsNearTheirEnd(t *testing.T) {
	p := newPlan(lopsided())
	for algorithm, want := range map[digest.Algorithm][rounds]uint8{
		digest.SHA256: {2, 2, 2, 2, 2}, digest.Whirlpool: {0, 0, 1, 1, 2}, digest.Groestl512: {},
	} {
		for round := range p {
			if got := p[round][algorithm]; got != want[round] {
				t.Errorf("algorithm %d, round %d: worth %d runs, want %d", algorithm, round, got, want[round])
			}
		}
	}
}

func TestSieveAgreesWithHash(t *testing.T) {
	const batches, underWay = 200, digest.Count * (lanes.Width - 1)
	// A clock that stands still measures no cost, and then nothing is dropped.
	for name, c := range map[string]costs{"free": {}, "lopsided": lopsided()} {
		for _, engine := range lanes.Engines() {
			t.Run(name+"/"+engine.Name, func(t *testing.T) {
				seen := map[wire.Salt]bool{}
				s := sieve{hasher: engine.New(), routes: newRoutes(newPlan(c)), subject: wire.Hash{7}, next: math.MaxUint64 - 100}
				s.finished = func(salt wire.Salt, work wire.Hash) {
					if want := Hash(s.subject, salt); work != want || seen[salt] {
						t.Fatalf("salt %x: got %v, want %v; repeated: %v", salt, work, want, seen[salt])
					}
					seen[salt] = true
				}
				for range batches {
					s.advance()
				}
				missing := batches*lanes.Width - len(seen)
				if dropped := missing > underWay; dropped != (c != costs{}) || len(seen) == 0 {
					t.Errorf("%d chains finished, and %d did not", len(seen), missing)
				}
			})
		}
	}
}

// BenchmarkTry times one finished chain on one core, with its share of the dropped ones.
func BenchmarkTry(b *testing.B) {
	for _, engine := range lanes.Engines() {
		b.Run(engine.Name, func(b *testing.B) {
			tries := 0
			s := sieve{hasher: engine.New(), routes: newRoutes(newPlan(measure(engine.New())))}
			s.finished = func(wire.Salt, wire.Hash) { tries++ }
			b.ResetTimer()
			for tries < b.N {
				s.advance()
			}
		})
	}
}

func BenchmarkSearch(b *testing.B) {
	for _, bits := range []uint8{1, trivialBits, trivialBits + 1, soloBits, soloBits + 1, 16} {
		b.Run(fmt.Sprint(bits), func(b *testing.B) {
			for b.Loop() {
				if _, err := (Searcher{}).Search(b.Context(), wire.Hash{}, bits); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
