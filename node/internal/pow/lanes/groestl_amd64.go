//go:build !purego

package lanes

import (
	"crypto/subtle"

	"golang.org/x/sys/cpu"

	"github.com/hv-edge/hv-edge/node/internal/pow/digest"
)

// Grøstl shares its S-box with AES. Here the lanes are the columns of one state.

var hasAES = cpu.X86.HasAES && cpu.X86.HasAVX

// Sum is algorithm.Sum, sooner where this CPU can help with a single state.
func Sum(algorithm digest.Algorithm, in [32]byte) [32]byte {
	switch {
	case hasAES && algorithm == digest.Groestl256:
		return groestl256(&in)
	case hasAES && algorithm == digest.Groestl512:
		return groestl512(&in)
	}
	return algorithm.Sum(in)
}

// grid is 8 rows of 16 columns.
type grid [8 * 16]byte

//go:noescape
func groestlRounds(state, shuffles *grid, constants []grid)

type permutation struct {
	shuffles  grid
	constants []grid
}

var (
	// Grøstl-256 has 8 columns, so P and Q run side by side.
	narrowPQ = newPermutation(10, 8, false, [8]int{0, 1, 2, 3, 4, 5, 6, 7}, [8]int{1, 3, 5, 7, 0, 2, 4, 6})
	wideP    = newPermutation(14, 16, false, [8]int{0, 1, 2, 3, 4, 5, 6, 11})
	wideQ    = newPermutation(14, 16, true, [8]int{1, 3, 5, 11, 0, 2, 4, 6})
)

// newPermutation takes the row shifts of each state in the grid. A second state is Q's.
func newPermutation(rounds, columns int, firstIsQ bool, shifts ...[8]int) *permutation {
	p := &permutation{constants: make([]grid, rounds)}
	for at := range p.shuffles {
		row, state, column := at/16, at%16/columns, at%columns
		// AESENCLAST also moves byte 5i to i, which the shuffle allows for.
		p.shuffles[16*row+5*at%16] = byte(state*columns + (column+shifts[state][row])%columns)
		for round := range p.constants {
			constant, countingRow := &p.constants[round][at], 0
			if firstIsQ || state == 1 {
				*constant, countingRow = 0xff, 7
			}
			if row == countingRow {
				*constant ^= byte(column<<4 ^ round)
			}
		}
	}
	return p
}

func (p *permutation) apply(g *grid) { groestlRounds(g, &p.shuffles, p.constants) }

// pad lays the message and its padding in the columns from first to last.
func (g *grid) pad(in *[32]byte, first, last int) {
	for i, b := range in {
		g[i%8*16+first+i/8] = b
	}
	g[first+4], g[7*16+last] = 0x80, 1
}

// finish applies the output transformation, and reads four columns from first.
func (g *grid) finish(p *permutation, first int) (out [32]byte) {
	chain := *g
	p.apply(g)
	for i := range out {
		at := i%8*16 + first + i/8
		out[i] = g[at] ^ chain[at]
	}
	return out
}

func groestl256(in *[32]byte) [32]byte {
	const sizeAt, size = 6*16 + 7, 256 >> 8 // all that is not zero in the first chain
	var g grid
	g.pad(in, 0, 7)
	g.pad(in, 8, 15)
	g[sizeAt] ^= size
	narrowPQ.apply(&g)
	for row := 0; row < len(g); row += 16 {
		for column := range 8 {
			g[row+column] ^= g[row+8+column]
		}
	}
	g[sizeAt] ^= size
	return g.finish(narrowPQ, 4)
}

func groestl512(in *[32]byte) [32]byte {
	const sizeAt, size = 6*16 + 15, 512 >> 8
	var p grid
	p.pad(in, 0, 15)
	q := p
	p[sizeAt] ^= size
	wideP.apply(&p)
	wideQ.apply(&q)
	subtle.XORBytes(p[:], p[:], q[:])
	p[sizeAt] ^= size
	return p.finish(wideP, 8)
}
