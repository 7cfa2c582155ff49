//go:build !purego

package lanes

var keccakTable = func() []uint64 {
	constants := make([]uint64, 24)
	register := byte(1) // the LFSR of FIPS 202, algorithm 5
	for i := range 7 * len(constants) {
		constants[i/7] |= uint64(register&1) << (1<<(i%7) - 1)
		register = register<<1 ^ 0x71*(register>>7)
	}
	return constants
}()

// keccakStarts is the padded state of each variant, in protocol order.
var keccakStarts = func() (starts [6][25]wideRow) {
	for i := range starts {
		pad, size := []uint64{0x06, 0x01}[i/3], []int{256, 384, 512}[i%3]
		words := [25]uint64{4: pad}
		words[(1600-2*size)/64-1] = 0x80 << 56
		copy(starts[i][:], wideRows(words[:]...))
	}
	return starts
}()

func (v *vector) sumKeccak(h *half, start *[25]wideRow) {
	state := &v.wide.even
	copy(state[4:], start[4:])
	loadWide((*[4]wideRow)(state[:]), h)
	v.keccak(v.wide, keccakTable)
	storeWide(h, (*[4]wideRow)(state[:]))
}
