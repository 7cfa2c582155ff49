package digest

import "math/bits"

var keccakRoundConstants = func() (constants [24]uint64) {
	register := byte(1) // the LFSR of FIPS 202, algorithm 5
	for round := range constants {
		for j := range 7 {
			constants[round] |= uint64(register&1) << (1<<j - 1)
			register = field(0x71).multiply(register, 2)
		}
	}
	return constants
}()

// keccak is Keccak as submitted to NIST, which pads with 0x01 where SHA-3 pads
// with 0x06. The size is that of the full digest, in bits.
func keccak(in words, size int) words {
	state := [25]uint64{in[0], in[1], in[2], in[3], 0x01}
	rateInLanes := (1600 - 2*size) / 64
	state[rateInLanes-1] |= 0x80 << 56

	var spare [25]uint64
	for round := 0; round < len(keccakRoundConstants); round += 2 {
		keccakRound(&spare, &state, keccakRoundConstants[round])
		keccakRound(&state, &spare, keccakRoundConstants[round+1])
	}
	return words(state[:4])
}

func keccakRound(out, a *[25]uint64, constant uint64) {
	// θ: what each column takes from the parities of its neighbours.
	p0 := a[0] ^ a[5] ^ a[10] ^ a[15] ^ a[20]
	p1 := a[1] ^ a[6] ^ a[11] ^ a[16] ^ a[21]
	p2 := a[2] ^ a[7] ^ a[12] ^ a[17] ^ a[22]
	p3 := a[3] ^ a[8] ^ a[13] ^ a[18] ^ a[23]
	p4 := a[4] ^ a[9] ^ a[14] ^ a[19] ^ a[24]
	d0, d1, d2, d3, d4 := p4^rol(p1, 1), p0^rol(p2, 1), p1^rol(p3, 1), p2^rol(p4, 1), p3^rol(p0, 1)

	// ρ and π gather the five lanes of each new row.
	chi(out[0:5], a[0]^d0, rol(a[6]^d1, 44), rol(a[12]^d2, 43), rol(a[18]^d3, 21), rol(a[24]^d4, 14))
	chi(out[5:10], rol(a[3]^d3, 28), rol(a[9]^d4, 20), rol(a[10]^d0, 3), rol(a[16]^d1, 45), rol(a[22]^d2, 61))
	chi(out[10:15], rol(a[1]^d1, 1), rol(a[7]^d2, 6), rol(a[13]^d3, 25), rol(a[19]^d4, 8), rol(a[20]^d0, 18))
	chi(out[15:20], rol(a[4]^d4, 27), rol(a[5]^d0, 36), rol(a[11]^d1, 10), rol(a[17]^d2, 15), rol(a[23]^d3, 56))
	chi(out[20:25], rol(a[2]^d2, 62), rol(a[8]^d3, 55), rol(a[14]^d4, 39), rol(a[15]^d0, 41), rol(a[21]^d1, 2))
	out[0] ^= constant
}

func chi(row []uint64, a, b, c, d, e uint64) {
	row[0], row[1], row[2], row[3], row[4] = a^(c&^b), b^(d&^c), c^(e&^d), d^(a&^e), e^(b&^a)
}

func rol(x uint64, by int) uint64 { return bits.RotateLeft64(x, by) }
