//go:build !purego

package lanes

import (
	"encoding/binary"
	"slices"
)

// The order in which each round of BLAKE2 takes the message (RFC 7693, 2.7).
var blake2Orders = [][16]uint64{
	{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
	{14, 10, 4, 8, 9, 15, 13, 6, 1, 12, 0, 2, 11, 7, 5, 3},
	{11, 8, 12, 0, 5, 2, 15, 13, 10, 14, 3, 6, 7, 1, 9, 4},
	{7, 9, 3, 1, 13, 12, 11, 14, 2, 6, 5, 10, 4, 0, 15, 8},
	{9, 0, 5, 7, 2, 4, 10, 15, 14, 1, 11, 12, 6, 8, 3, 13},
	{2, 12, 6, 10, 0, 11, 8, 3, 4, 13, 7, 5, 15, 14, 1, 9},
	{12, 5, 1, 15, 14, 13, 4, 10, 0, 7, 6, 3, 9, 2, 8, 11},
	{13, 11, 7, 14, 12, 1, 3, 9, 5, 0, 15, 4, 8, 6, 2, 10},
	{6, 15, 14, 9, 11, 3, 0, 8, 12, 2, 13, 7, 1, 4, 10, 5},
	{10, 2, 8, 4, 7, 6, 1, 5, 15, 11, 9, 14, 3, 12, 13, 0},
}

// BLAKE3 permutes the message in the same way after each round.
var blake3Orders = func() [][16]uint64 {
	orders := [7][16]uint64{blake2Orders[0]}
	for round := range len(orders) - 1 {
		for i, from := range []int{2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8} {
			orders[round+1][i] = orders[round][from]
		}
	}
	return orders[:]
}()

var (
	blake2sTable    = blakeTable(blake2Orders, 8)
	blake2bTable    = blakeTable(slices.Concat(blake2Orders, blake2Orders[:2]), 4)
	blake3Table     = blakeTable(blake3Orders, 8)
	blake3SeedTable = blakeTable(blake3Orders, 10)

	blake2sStart    = narrowRows(blake2Start(narrowIV, 32)...)
	blake2bStart    = wideRows(blake2Start(wideIV, 64)...)
	blake3Start     = blake3Root(32)
	blake3SeedStart = blake3Root(40)
)

// zeroRow is an input row that nothing writes. It stands for all the padding.
const zeroRow = 15

func blakeTable(orders [][16]uint64, messageWords uint64) (table []uint64) {
	for _, order := range orders {
		for _, word := range order {
			if word >= messageWords {
				word = zeroRow
			}
			table = append(table, word*rowBytes)
		}
	}
	return table
}

// blake2Start is the state for a final block of 32 bytes, with no key.
func blake2Start(iv []uint64, digestBytes uint64) []uint64 {
	state := slices.Concat(iv, iv)
	state[0] ^= 0x01010000 | digestBytes
	state[12] ^= 32
	state[14] = ^state[14]
	return state
}

// blake3Root is the state for a message of one block.
func blake3Root(length uint64) []narrowRow {
	const chunkStart, chunkEnd, root = 1, 2, 8
	return narrowRows(slices.Concat(narrowIV, narrowIV[:4], []uint64{0, 0, length, chunkStart | chunkEnd | root})...)
}

func (v *vector) Seed(b *Batch, subject *[32]byte, salt uint64) {
	message := &v.narrow.input
	for lane := range b {
		b[lane] = *subject
		own := salt + uint64(lane)
		message[8][lane], message[9][lane] = uint32(own), uint32(own>>32)
	}
	v.sumNarrowBLAKE(b, blake3SeedStart, blake3SeedTable, &v.narrow.odd, &noChain)
}

var noChain [8]narrowRow

// sumNarrowBLAKE serves BLAKE3 too, whose round is that of BLAKE2s. The last
// round leaves the state in end.
func (v *vector) sumNarrowBLAKE(b *Batch, start []narrowRow, table []uint64, end *[25]narrowRow, chain *[8]narrowRow) {
	loadNarrow((*[8]narrowRow)(v.narrow.input[:]), b)
	copy(v.narrow.even[:], start)
	v.blake2s(v.narrow, table)
	foldNarrow(b, (*[16]narrowRow)(end[:]), chain)
}

func (v *vector) sumBLAKE2b(h *half) {
	state := &v.wide.even
	copy(state[:], blake2bStart)
	loadWide((*[4]wideRow)(v.wide.input[:]), h)
	v.blake2b(v.wide, blake2bTable)
	for i := range 4 {
		word := blake2bStart[i][0]
		for lane := range h {
			binary.LittleEndian.PutUint64(h[lane][8*i:], word^state[i][lane]^state[8+i][lane])
		}
	}
}
