package digest

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// Whirlpool, the 2003 revision. A word is one row of the state, with column 0
// in its low byte.

type whirlpoolKeys [11][8]uint64

var (
	whirlpoolSBox  = newWhirlpoolSBox()
	whirlpoolTable = newMixTable(0x1d, whirlpoolSBox, [8]byte{1, 1, 4, 1, 8, 5, 2, 9})

	// Every message starts from the zero chain, so its keys never change.
	whirlpoolFirstKeys = expandWhirlpoolKey([8]uint64{})
)

// newWhirlpoolSBox wires the specification's 4-bit boxes E and R together.
func newWhirlpoolSBox() (sbox [256]byte) {
	e := []byte{1, 11, 9, 12, 13, 6, 15, 3, 14, 8, 7, 4, 10, 2, 5, 0}
	r := []byte{7, 12, 11, 13, 14, 4, 9, 15, 6, 3, 8, 10, 2, 5, 1, 0}
	undoE := func(x byte) byte { return byte(bytes.IndexByte(e, x)) }
	for x := range sbox {
		high, low := e[x>>4], undoE(byte(x&15))
		middle := r[high^low]
		sbox[x] = e[high^middle]<<4 | undoE(low^middle)
	}
	return sbox
}

func whirlpool(in words) words {
	// The 256-bit length does not fit beside the message, so it takes a second block.
	chain := whirlpoolCompress(&whirlpoolFirstKeys, [8]uint64{in[0], in[1], in[2], in[3], 0x80})
	keys := expandWhirlpoolKey(chain)
	chain = whirlpoolCompress(&keys, [8]uint64{7: bits.ReverseBytes64(256)})
	return words(chain[:4])
}

func expandWhirlpoolKey(chain [8]uint64) (keys whirlpoolKeys) {
	keys[0] = chain
	for round := range len(keys) - 1 {
		constant := [8]uint64{binary.LittleEndian.Uint64(whirlpoolSBox[8*round:])}
		whirlpoolRound(&chain, &constant)
		keys[round+1] = chain
	}
	return keys
}

// whirlpoolCompress is the Miyaguchi-Preneel step; keys[0] is the old chain.
func whirlpoolCompress(keys *whirlpoolKeys, block [8]uint64) [8]uint64 {
	for i := range block {
		block[i] ^= keys[0][i]
	}
	state := block
	for round := 1; round < len(keys); round++ {
		whirlpoolRound(&state, &keys[round])
	}
	for i := range state {
		state[i] ^= block[i]
	}
	return state
}

func whirlpoolRound(state, key *[8]uint64) {
	var twice [16]uint64
	copy(twice[:8], state[:])
	copy(twice[8:], state[:])
	t := &whirlpoolTable
	for i := range state {
		w := (*[9]uint64)(twice[i:])
		state[i] = key[i] ^ t[0][byte(w[8])] ^ t[1][byte(w[7]>>8)] ^ t[2][byte(w[6]>>16)] ^ t[3][byte(w[5]>>24)] ^
			t[4][byte(w[4]>>32)] ^ t[5][byte(w[3]>>40)] ^ t[6][byte(w[2]>>48)] ^ t[7][w[1]>>56]
	}
}
