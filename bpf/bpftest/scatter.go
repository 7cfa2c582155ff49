package bpftest

import (
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// ScatterPadding is the length to pad a frame to for [Scatter], so that the kernel gives it a second buffer.
const ScatterPadding = 6000

// Scatter loads a program that cuts a padded frame back to its length, at most 512, and leaves only its first bytes,
// at least 14, in the first buffer, as some cards do at a jumbo MTU. It then goes to the first program of next or,
// if next is nil, sends the frame back. Frames without the padding pass unchanged.
func Scatter(length, first int32, next *ebpf.Map) (*ebpf.Program, error) {
	const dataAt, dataEndAt, stack = 0, 4, 512
	call := func(helper asm.BuiltinFunc, arguments ...asm.Instruction) asm.Instructions {
		return append(arguments, asm.Mov.Reg(asm.R1, asm.R6), helper.Call(), asm.JNE.Imm(asm.R0, 0, "abort"))
	}
	copyWith := func(helper asm.BuiltinFunc) asm.Instructions {
		return call(helper, asm.Mov.Imm(asm.R2, 0), asm.Mov.Reg(asm.R3, asm.RFP), asm.Add.Imm(asm.R3, -stack), asm.Mov.Imm(asm.R4, length))
	}
	code := asm.Instructions{asm.Mov.Reg(asm.R6, asm.R1), asm.FnXdpGetBuffLen.Call(), asm.JNE.Imm(asm.R0, ScatterPadding, "pass")}
	code = append(code, copyWith(asm.FnXdpLoadBytes)...)
	code = append(code, call(asm.FnXdpAdjustHead,
		asm.LoadMem(asm.R2, asm.R6, dataEndAt, asm.Word), asm.LoadMem(asm.R3, asm.R6, dataAt, asm.Word),
		asm.Sub.Reg(asm.R2, asm.R3), asm.Sub.Imm(asm.R2, first))...)
	code = append(code, copyWith(asm.FnXdpStoreBytes)...)
	code = append(code, call(asm.FnXdpAdjustTail,
		asm.Mov.Reg(asm.R1, asm.R6), asm.FnXdpGetBuffLen.Call(), asm.Mov.Imm(asm.R2, length), asm.Sub.Reg(asm.R2, asm.R0))...)
	if next == nil {
		code = append(code, asm.Mov.Imm(asm.R0, Transmit), asm.Return())
	} else {
		code = append(code, asm.Mov.Reg(asm.R1, asm.R6), asm.LoadMapPtr(asm.R2, next.FD()), asm.Mov.Imm(asm.R3, 0), asm.FnTailCall.Call())
	}
	code = append(code, asm.Mov.Imm(asm.R0, aborted).WithSymbol("abort"), asm.Return(), asm.Mov.Imm(asm.R0, Pass).WithSymbol("pass"), asm.Return())
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, AttachType: ebpf.AttachXDP, Flags: unix.BPF_F_XDP_HAS_FRAGS, Instructions: code})
	if err != nil {
		return nil, fmt.Errorf("load the scattering program: %w", err)
	}
	return program, nil
}
