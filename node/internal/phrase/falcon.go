package phrase

import (
	"math"
	"math/big"
	"math/bits"
	"math/cmplx"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Falcon-512 works with polynomials modulo x^degree + 1.
const (
	degree  = 512
	modulus = 12289
	// root has order 2*degree modulo the modulus.
	root = 49
)

type polynomial [degree]int64

// falconPublicKey returns the key that a seed gives in the crate falcon-rust 0.1. Falcon leaves
// it open how a seed is used, so no other library gives the same. Only the public half is
// needed: for that it is enough to know that the NTRU equation has a solution.
//
// That crate also gives up on a rare solvable pair when its arithmetic fails to converge,
// which this cannot foresee. Nothing here runs in constant time.
func falconPublicKey(seed wire.Hash) []byte {
	source := newStream(seed)
	for {
		f, g := source.polynomial(), source.polynomial()
		if !isShort(&f, &g) {
			continue
		}
		h, invertible := divide(&g, &f)
		if invertible && new(big.Int).GCD(nil, nil, resultant(&f), resultant(&g)).Cmp(big.NewInt(1)) == 0 {
			return encode(&h)
		}
	}
}

// isShort bounds the Gram-Schmidt norm of the basis that f and g begin.
func isShort(f, g *polynomial) bool {
	const bound = 1.17 * 1.17 * modulus
	var direct, orthogonal float64
	for i := range degree {
		direct += float64(f[i]*f[i] + g[i]*g[i])
	}
	if direct > bound {
		return false
	}
	for k := range degree {
		var atF, atG complex128
		x := cmplx.Rect(1, math.Pi*float64(2*k+1)/degree)
		for i := degree - 1; i >= 0; i-- {
			atF, atG = atF*x+complex(float64(f[i]), 0), atG*x+complex(float64(g[i]), 0)
		}
		orthogonal += modulus * modulus / real(atF*cmplx.Conj(atF)+atG*cmplx.Conj(atG)) / degree
	}
	return orthogonal <= bound
}

func power(base, exponent int64) int64 {
	return new(big.Int).Exp(big.NewInt(base), big.NewInt(exponent), big.NewInt(modulus)).Int64()
}

func (p *polynomial) at(x int64) (y int64) {
	for _, c := range slices.Backward(p[:]) {
		y = (y*x + c + modulus) % modulus
	}
	return y
}

// divide returns g/f modulo the modulus, from their values at the roots of x^degree + 1.
func divide(g, f *polynomial) (h polynomial, invertible bool) {
	for k := range int64(degree) {
		x := power(root, 2*k+1)
		divisor := f.at(x)
		if divisor == 0 {
			return h, false
		}
		term, step := g.at(x)*power(divisor*degree, modulus-2)%modulus, power(x, modulus-2)
		for i := range h {
			h[i], term = (h[i]+term)%modulus, term*step%modulus
		}
	}
	return h, true
}

// resultant halves the degree with p(x)p(-x), which has only even powers, until a number is left.
func resultant(p *polynomial) *big.Int {
	terms, product := make([]big.Int, degree), new(big.Int)
	for i, c := range p {
		terms[i].SetInt64(c)
	}
	for n := degree; n > 1; n /= 2 {
		half := make([]big.Int, n/2)
		for i := range n {
			for j := i % 2; j < n; j += 2 {
				if product.Mul(&terms[i], &terms[j]); (j%2 == 1) != (i+j >= n) {
					product.Neg(product)
				}
				sum := &half[(i+j)%n/2]
				sum.Add(sum, product)
			}
		}
		terms = half
	}
	return &terms[0]
}

// encode writes the degree's logarithm, and then 14 bits for each coefficient.
func encode(h *polynomial) []byte {
	packed := big.NewInt(int64(bits.Len(degree) - 1))
	for _, c := range h {
		packed.Lsh(packed, 14).Or(packed, big.NewInt(c))
	}
	return packed.Bytes()
}
