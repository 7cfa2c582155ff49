package main

import "fmt"

// rowBytes is the size of one word across all lanes.
const rowBytes = 64

// target is an instruction set.
type target struct {
	name, file string
	register   string // prefix of its names
	registers  int
	bytes      int // in a register
	move       string
}

var (
	avx2   = target{"AVX2", "avx2_amd64.s", "Y", 16, 32, "VMOVDQU"}
	avx512 = target{"AVX512", "avx512_amd64.s", "Z", 32, 64, "VMOVDQU64"}
)

// value is one word in every lane. It is assigned once.
type value struct {
	home string // a memory operand that holds it, if any does
	uses []int  // the instructions that have yet to read it
}

// instruction is text, followed by its arguments' registers and then its
// result's. Without a result, it stores its argument at the address in text.
type instruction struct {
	text    string
	args    []*value
	result  *value
	inPlace bool // the last argument's register is also the result's
}

// machine records a step as instructions on values.
//
// At run time DI points to the old state and DX to the new, SI to the table's
// row, and BX to the whole of the rows.
type machine struct {
	target
	wordBits int
	code     []instruction
	columns  int // of the table
}

func (m *machine) emit(text string, args ...*value) *value {
	result := &value{}
	m.code = append(m.code, instruction{text: text, args: args, result: result})
	return result
}

// sized completes a mnemonic with the word size.
func (m *machine) sized(mnemonic string) string {
	return mnemonic + map[int]string{32: "D", 64: "Q"}[m.wordBits]
}

// state returns the words that the previous step stored.
func (m *machine) state(words int) []*value {
	state := make([]*value, words)
	for i := range state {
		state[i] = &value{home: fmt.Sprintf("%d(DI)", i*rowBytes)}
	}
	return state
}

// store sets words of the next state, starting at first.
func (m *machine) store(first int, words ...*value) {
	for i, word := range words {
		m.code = append(m.code, instruction{text: fmt.Sprintf("%d(DX)", (first+i)*rowBytes), args: []*value{word}})
	}
}

func (m *machine) nextColumn() string {
	m.columns++
	return fmt.Sprintf("%d(SI)", 8*(m.columns-1))
}

// constant returns the table's next entry, in every lane.
func (m *machine) constant() *value {
	return m.emit(m.sized("VPBROADCAST") + " " + m.nextColumn() + ",")
}

// input returns the input row that the table's next entry picks.
func (m *machine) input() *value {
	return m.emit(fmt.Sprintf("MOVQ %s, AX; %s const_inputAt(BX)(AX*1),", m.nextColumn(), m.move))
}

func (m *machine) add(sum *value, terms ...*value) *value {
	for _, term := range terms {
		sum = m.emit(m.sized("VPADD"), term, sum)
	}
	return sum
}

func (m *machine) xor(sum *value, terms ...*value) *value {
	switch {
	case len(terms) == 0:
		return sum
	case m.target == avx2:
		return m.xor(m.emit("VPXOR", terms[0], sum), terms[1:]...)
	case len(terms) == 1:
		return m.emit("VPXORQ", terms[0], sum)
	}
	return m.xor(m.ternary(bitA^bitB^bitC, sum, terms[0], terms[1]), terms[2:]...)
}

func (m *machine) shiftRight(x *value, by int) *value {
	return m.emit(fmt.Sprintf("%s $%d,", m.sized("VPSRL"), by), x)
}

func (m *machine) rotateRight(x *value, by int) *value { return m.rotateLeft(x, m.wordBits-by) }

func (m *machine) rotateLeft(x *value, by int) *value {
	switch {
	case by == 0:
		return x
	case m.target == avx512:
		return m.emit(fmt.Sprintf("%s $%d,", m.sized("VPROL"), by), x)
	case by == 32:
		return m.emit("VPSHUFD $0xb1,", x)
	case by%8 == 0:
		at := (m.wordBits/64*8 + by/8) * m.bytes
		return m.emit(fmt.Sprintf("VPSHUFB ·byteRotations+%d(SB),", at), x)
	}
	return m.emit("VPOR", m.emit(fmt.Sprintf("%s $%d,", m.sized("VPSLL"), by), x), m.shiftRight(x, m.wordBits-by))
}

// The truth tables of ternary's three arguments.
const bitA, bitB, bitC uint8 = 0xf0, 0xcc, 0xaa

func (m *machine) ternary(truth uint8, a, b, c *value) *value {
	result := m.emit(fmt.Sprintf("VPTERNLOGQ $%#x,", truth), c, b, a)
	m.code[len(m.code)-1].inPlace = true
	return result
}

func (m *machine) chi(a, b, c *value) *value {
	if m.target == avx512 {
		return m.ternary(bitA^(bitC&^bitB), a, b, c)
	}
	return m.xor(a, m.emit("VPANDN", c, b))
}

// choose takes b's bit where a has one, and c's elsewhere.
func (m *machine) choose(a, b, c *value) *value {
	if m.target == avx512 {
		return m.ternary(bitA&bitB|bitC&^bitA, a, b, c)
	}
	return m.xor(c, m.emit("VPAND", a, m.xor(b, c)))
}

func (m *machine) majority(a, b, c *value) *value {
	if m.target == avx512 {
		return m.ternary(bitA&bitB|bitA&bitC|bitB&bitC, a, b, c)
	}
	return m.choose(m.xor(a, b), c, b)
}
