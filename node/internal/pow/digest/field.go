package digest

// field is GF(2^8), named by the low byte of its reducing polynomial.
type field byte

func (f field) multiply(a, b byte) (product byte) {
	for ; b != 0; b >>= 1 {
		product ^= a * (b & 1)
		a = a<<1 ^ byte(f)*(a>>7)
	}
	return product
}

// mixTable merges an S-box with a circulant matrix. Entry [i][x] is what the
// value x in byte i of an input word adds to the output word, so a round of
// Grøstl or Whirlpool costs eight look-ups a word.
type mixTable [8][256]uint64

// newMixTable builds the table in which an input byte reaches the output byte
// d places further on, wrapping round, multiplied by spread[d].
func newMixTable(f field, sbox [256]byte, spread [8]byte) (table mixTable) {
	for from := range table {
		for x, substituted := range sbox {
			for d, factor := range spread {
				table[from][x] |= uint64(f.multiply(substituted, factor)) << ((from + d) % 8 * 8)
			}
		}
	}
	return table
}
