package digest

import "math/bits"

// Grøstl, final-round version. A word is one column of the state, with row 0
// in its low byte.

const aesField field = 0x1b

// The first column of the matrix circ(2, 2, 3, 4, 5, 3, 5, 7).
var groestlTable = newMixTable(aesField, aesSBox(), [8]byte{2, 7, 5, 3, 5, 4, 3, 2})

// aesSBox is the inverse in the field, followed by an affine map.
func aesSBox() (sbox [256]byte) {
	const generator, inverseOfGenerator = 0x03, 0xf6
	sbox[0] = 0x63
	x, inverse := byte(1), byte(1)
	for range 255 {
		sbox[x] = 0x63
		for by := range 5 {
			sbox[x] ^= bits.RotateLeft8(inverse, by)
		}
		x, inverse = aesField.multiply(x, generator), aesField.multiply(inverse, inverseOfGenerator)
	}
	return sbox
}

func groestl256(in words) words {
	block := [8]uint64{in[0], in[1], in[2], in[3], 0x80, 7: bits.ReverseBytes64(1)}
	chain := [8]uint64{7: bits.ReverseBytes64(256)}

	mixed := block
	mixed[7] ^= chain[7]
	p, q := narrowP(mixed), narrowQ(block)
	for i := range chain {
		chain[i] ^= p[i] ^ q[i]
	}
	p = narrowP(chain)
	return words{p[4] ^ chain[4], p[5] ^ chain[5], p[6] ^ chain[6], p[7] ^ chain[7]}
}

func groestl512(in words) words {
	block := [16]uint64{in[0], in[1], in[2], in[3], 0x80, 15: bits.ReverseBytes64(1)}
	chain := [16]uint64{15: bits.ReverseBytes64(512)}

	mixed := block
	mixed[15] ^= chain[15]
	p, q := wideP(mixed), wideQ(block)
	for i := range chain {
		chain[i] ^= p[i] ^ q[i]
	}
	p = wideP(chain)
	return words{p[8] ^ chain[8], p[9] ^ chain[9], p[10] ^ chain[10], p[11] ^ chain[11]}
}

// The four permutations differ in width, round constant and row shifts. Each
// lays its columns out twice over, so that a shift is a constant index into a
// sliding window; sharing one loop would put the shifts in registers.

func narrowP(state [8]uint64) [8]uint64 {
	var twice [16]uint64
	t := &groestlTable
	for round := range 10 {
		for i := range state {
			column := state[i] ^ uint64(i<<4^round)
			twice[i], twice[i+8] = column, column
		}
		for i := range state {
			w := (*[8]uint64)(twice[i:])
			state[i] = t[0][byte(w[0])] ^ t[1][byte(w[1]>>8)] ^ t[2][byte(w[2]>>16)] ^ t[3][byte(w[3]>>24)] ^
				t[4][byte(w[4]>>32)] ^ t[5][byte(w[5]>>40)] ^ t[6][byte(w[6]>>48)] ^ t[7][w[7]>>56]
		}
	}
	return state
}

func narrowQ(state [8]uint64) [8]uint64 {
	var twice [16]uint64
	t := &groestlTable
	for round := range 10 {
		for i := range state {
			column := ^state[i] ^ uint64(i<<4^round)<<56
			twice[i], twice[i+8] = column, column
		}
		for i := range state {
			w := (*[8]uint64)(twice[i:])
			state[i] = t[0][byte(w[1])] ^ t[1][byte(w[3]>>8)] ^ t[2][byte(w[5]>>16)] ^ t[3][byte(w[7]>>24)] ^
				t[4][byte(w[0]>>32)] ^ t[5][byte(w[2]>>40)] ^ t[6][byte(w[4]>>48)] ^ t[7][w[6]>>56]
		}
	}
	return state
}

func wideP(state [16]uint64) [16]uint64 {
	var twice [32]uint64
	t := &groestlTable
	for round := range 14 {
		for i := range state {
			column := state[i] ^ uint64(i<<4^round)
			twice[i], twice[i+16] = column, column
		}
		for i := range state {
			w := (*[16]uint64)(twice[i:])
			state[i] = t[0][byte(w[0])] ^ t[1][byte(w[1]>>8)] ^ t[2][byte(w[2]>>16)] ^ t[3][byte(w[3]>>24)] ^
				t[4][byte(w[4]>>32)] ^ t[5][byte(w[5]>>40)] ^ t[6][byte(w[6]>>48)] ^ t[7][w[11]>>56]
		}
	}
	return state
}

func wideQ(state [16]uint64) [16]uint64 {
	var twice [32]uint64
	t := &groestlTable
	for round := range 14 {
		for i := range state {
			column := ^state[i] ^ uint64(i<<4^round)<<56
			twice[i], twice[i+16] = column, column
		}
		for i := range state {
			w := (*[16]uint64)(twice[i:])
			state[i] = t[0][byte(w[1])] ^ t[1][byte(w[3]>>8)] ^ t[2][byte(w[5]>>16)] ^ t[3][byte(w[11]>>24)] ^
				t[4][byte(w[0]>>32)] ^ t[5][byte(w[2]>>40)] ^ t[6][byte(w[4]>>48)] ^ t[7][w[6]>>56]
		}
	}
	return state
}
