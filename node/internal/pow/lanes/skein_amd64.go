//go:build !purego

package lanes

// The high word of a tweak: the block's type, marked both first and final.
const (
	skeinConfig  = 3<<62 | 4<<56
	skeinMessage = 3<<62 | 48<<56
	skeinOutput  = 3<<62 | 63<<56
)

const (
	skeinSchema     = 1<<32 | '3'<<24 | 'A'<<16 | 'H'<<8 | 'S' // version 1 of "SHA3"
	threefishParity = 0x1bd11bdaa9fc1a22
)

// skein is Skein 1.3 with a digest as wide as its state.
type skein struct {
	rows            *wide
	threefish       func(*wide, []uint64)
	words           int
	start           [8]wideRow // the chain after the configuration block
	message, output tweak
}

// tweak describes a block, and has the kernel's table for it.
type tweak struct {
	length, kind uint64
	table        []uint64
}

func newTweak(words int, length, kind uint64) tweak {
	t := tweak{length, kind, make([]uint64, 0, 18*(words+3))}
	cycle := [3]uint64{length, kind, length ^ kind}
	for subkey := 1; subkey <= 18; subkey++ {
		for i := range words {
			t.table = append(t.table, uint64((subkey+i)%(words+1))*rowBytes)
		}
		t.table = append(t.table, cycle[subkey%3], cycle[(subkey+1)%3], uint64(subkey))
	}
	return t
}

func newSkein(rows *wide, threefish func(*wide, []uint64), words int) *skein {
	s := &skein{
		rows: rows, threefish: threefish, words: words,
		message: newTweak(words, 32, skeinMessage), output: newTweak(words, 8, skeinOutput),
	}
	config := [4]wideRow(wideRows(skeinSchema, uint64(64*words), 0, 0))
	s.start = *s.ubi(&[8]wideRow{}, &config, newTweak(words, 32, skeinConfig))
	return s
}

func (s *skein) sum(h *half) {
	var message [4]wideRow
	loadWide(&message, h)
	chain := s.ubi(&s.start, &message, s.message)
	chain = s.ubi(chain, nil, s.output)
	storeWide(h, (*[4]wideRow)(chain[:]))
}

// ubi absorbs one block, which is zero beyond its first four words, or all
// zero if nil. The new chain that it returns lies in the kernel's rows.
func (s *skein) ubi(chain *[8]wideRow, block *[4]wideRow, t tweak) *[8]wideRow {
	key, state := &s.rows.input, &s.rows.even
	copy(key[:s.words], chain[:])
	copy(state[:s.words], chain[:])
	// The kernel leaves the key's parity word and the first subkey to us.
	for lane := range len(wideRow{}) {
		parity := threefishParity ^ key[0][lane] ^ key[1][lane] ^ key[2][lane] ^ key[3][lane]
		if s.words == 8 {
			parity ^= key[4][lane] ^ key[5][lane] ^ key[6][lane] ^ key[7][lane]
		}
		key[s.words][lane] = parity
		state[s.words-3][lane] += t.length
		state[s.words-2][lane] += t.kind
	}
	chain = (*[8]wideRow)(s.rows.odd[:])
	if block == nil {
		s.threefish(s.rows, t.table)
		return chain
	}
	for i := range block {
		for lane, word := range &block[i] {
			state[i][lane] += word
		}
	}
	s.threefish(s.rows, t.table)
	for i := range block {
		for lane, word := range &block[i] {
			chain[i][lane] ^= word
		}
	}
	return chain
}
