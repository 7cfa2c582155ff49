//go:build !purego

package lanes

import (
	"encoding/binary"
	"math/big"
	"slices"
)

// SHA-2's constants are the leading bits of the fractions of primes' roots.
var (
	sha512Table = primeRoots(80, 3)
	sha256Table = highHalves(sha512Table[:64])

	squareRoots = primeRoots(16, 2)
	wideIV      = squareRoots[:8]
	narrowIV    = highHalves(wideIV)

	// The working words, then a padded block of 256 bits.
	sha256Start = [24]narrowRow(narrowRows(slices.Concat(narrowIV, []uint64{8: 1 << 31, 15: 256})...))
	sha384Start = [24]wideRow(wideRows(slices.Concat(squareRoots[8:], []uint64{4: 1 << 63, 15: 256})...))
	sha512Start = [24]wideRow(wideRows(slices.Concat(wideIV, []uint64{4: 1 << 63, 15: 256})...))
)

// primeRoots returns 64 bits of the fraction of each of the first primes' roots.
func primeRoots(count int, degree int64) (fractions []uint64) {
	for n := int64(2); len(fractions) < count; n++ {
		if !isPrime(n) {
			continue
		}
		// Newton's method in fixed point, which falls until it reaches the root.
		scaled := new(big.Int).Lsh(big.NewInt(n), uint(64*degree))
		root, lower := new(big.Int).Lsh(big.NewInt(8), 64), big.NewInt(degree-1)
		for {
			next := new(big.Int).Exp(root, lower, nil)
			next.Div(scaled, next).Add(next, new(big.Int).Mul(root, lower)).Div(next, big.NewInt(degree))
			if next.Cmp(root) >= 0 {
				break
			}
			root = next
		}
		fractions = append(fractions, uint64(root.Bits()[0]))
	}
	return fractions
}

func isPrime(n int64) bool {
	for d := int64(2); d*d <= n; d++ {
		if n%d == 0 {
			return false
		}
	}
	return true
}

func highHalves(words []uint64) (halves []uint64) {
	for _, word := range words {
		halves = append(halves, word>>32)
	}
	return halves
}

func (v *vector) sumSHA256(b *Batch) {
	state := &v.narrow.even
	copy(state[:], sha256Start[:])
	for i := range 8 {
		for lane := range b {
			state[8+i][lane] = binary.BigEndian.Uint32(b[lane][4*i:])
		}
	}
	v.sha256(v.narrow, sha256Table)
	for i := range 8 {
		for lane := range b {
			binary.BigEndian.PutUint32(b[lane][4*i:], state[i][lane]+sha256Start[i][0])
		}
	}
}

func (v *vector) sumSHA512(h *half, start *[24]wideRow) {
	state := &v.wide.even
	copy(state[:], start[:])
	for i := range 4 {
		for lane := range h {
			state[8+i][lane] = binary.BigEndian.Uint64(h[lane][8*i:])
		}
	}
	v.sha512(v.wide, sha512Table)
	for i := range 4 {
		for lane := range h {
			binary.BigEndian.PutUint64(h[lane][8*i:], state[i][lane]+start[i][0])
		}
	}
}
