package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
)

// spillRows is the length of the field rows.spill in package lanes.
const spillRows = 30

// assemble writes the recorded step as a function that loops over its table.
// Registers narrower than a row take one pass for each part of it.
func (m *machine) assemble(out io.Writer, name string) {
	fmt.Fprintf(out, `
TEXT ·%s(SB), NOSPLIT, $0-32
	MOVQ rows+0(FP), BX
	LEAQ %d(BX), R8
pass:
	MOVQ table_base+8(FP), SI
	MOVQ table_len+16(FP), CX
	MOVQ BX, DI
	LEAQ const_oddAt(BX), DX
step:
`, name, rowBytes)

	for at, in := range m.code {
		for _, arg := range in.args {
			arg.uses = append(arg.uses, at)
		}
	}
	a := allocator{target: m.target, out: out, held: make([]*value, m.registers)}
	for _, in := range m.code {
		a.place(in)
	}

	fmt.Fprintf(out, `	XCHGQ DI, DX
	ADDQ $%d, SI
	SUBQ $%d, CX
	JG step
	ADDQ $%d, BX
	CMPQ BX, R8
	JB pass
	VZEROUPPER
	RET
`, 8*m.columns, m.columns, m.bytes)
}

// allocator gives values their registers.
type allocator struct {
	target
	out     io.Writer
	held    []*value // by register
	spilled int
}

func (a *allocator) write(text string, operands ...string) {
	fmt.Fprintf(a.out, "\t%s %s\n", text, strings.Join(operands, ", "))
}

// locate returns v's register, or else its place in memory.
func (a *allocator) locate(v *value) string {
	if r := slices.Index(a.held, v); r >= 0 {
		return fmt.Sprint(a.register, r)
	}
	return v.home
}

func (a *allocator) place(in instruction) {
	var operands []string
	for i, arg := range in.args {
		// The first of several operands may be read straight from memory.
		fromMemory := i == 0 && len(in.args) > 1 && len(arg.uses) == 1
		if !fromMemory && !slices.Contains(a.held, arg) {
			a.claim(arg)
			a.write(a.move, arg.home, a.locate(arg))
		}
		operands = append(operands, a.locate(arg))
	}
	last := len(in.args) - 1
	switch {
	case in.result == nil:
		a.write(a.move, operands[0], in.text)
		in.args[0].home = in.text
		consume(in.args)
	case in.inPlace && len(in.args[last].uses) == 1:
		a.write(in.text, operands...)
		a.held[slices.Index(a.held, in.args[last])] = in.result
		consume(in.args)
	case in.inPlace:
		a.claim(in.result)
		a.write(a.move, operands[last], a.locate(in.result))
		a.write(in.text, append(operands[:last], a.locate(in.result))...)
		consume(in.args)
	default:
		consume(in.args)
		a.claim(in.result)
		a.write(in.text, append(operands, a.locate(in.result))...)
	}
}

func consume(args []*value) {
	for _, arg := range args {
		arg.uses = arg.uses[1:]
	}
}

// claim gives v the register whose content is needed furthest ahead, or never.
func (a *allocator) claim(v *value) {
	evicted := slices.MaxFunc(a.held, func(x, y *value) int { return nextUse(x) - nextUse(y) })
	if nextUse(evicted) != math.MaxInt && evicted.home == "" {
		if a.spilled == spillRows {
			panic("out of spill rows")
		}
		evicted.home = fmt.Sprintf("const_spillAt+%d(BX)", a.spilled*rowBytes)
		a.spilled++
		a.write(a.move, a.locate(evicted), evicted.home)
	}
	a.held[slices.Index(a.held, evicted)] = v
}

func nextUse(v *value) int {
	if v == nil || len(v.uses) == 0 {
		return math.MaxInt
	}
	return v.uses[0]
}
