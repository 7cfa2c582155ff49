// Package bpftest feeds an XDP program frames from random sources, through
// BPF_PROG_TEST_RUN, which by itself can only repeat one frame.
package bpftest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// The verdicts of an XDP program.
const (
	aborted  = 0
	Drop     = 1
	Pass     = 2
	Transmit = 3
)

// Sources is how many distinct sources there are.
const Sources = 1 << 30

// In IPv4 the sources are scattered over 32.0.0.0 to 95.255.255.255, where nothing is reserved.
const (
	scatter = 0x1e3779b1
	lowest  = 32 << 24
)

// Source returns the nth source: any IPv4 address, or like with other bits 32 to 63.
func Source(like netip.Addr, n uint32) netip.Addr {
	bytes := like.As16()
	binary.BigEndian.PutUint32(bytes[4:], lowest+n*scatter%Sources)
	if like.Is4() {
		return netip.AddrFrom4([4]byte(bytes[4:]))
	}
	return netip.AddrFrom16(bytes)
}

// Flood is one untagged Ethernet frame, and the sources that it is sent from.
type Flood struct {
	Frame []byte
	// Each source is drawn from the Count that start at number First.
	First, Count uint32
	Frames       int
	Seed         uint64
	// Restores writes the frame afresh each time, for a program that may answer it in place.
	Restores bool
	// Restarting, if set, is called when a signal has made the flood start again.
	Restarting func()
}

// Run returns the last verdict and the mean time for a frame, which includes generating its source.
// Set frags if the subject is an xdp.frags program: only one of its own kind can call it.
func (f Flood) Run(subject *ebpf.Program, frags bool) (verdict uint32, each time.Duration, err error) {
	var maps [2]*ebpf.Map
	for i, spec := range []*ebpf.MapSpec{
		{Type: ebpf.Array, ValueSize: 8, Contents: []ebpf.MapKV{{Key: uint32(0), Value: f.Seed}}},
		{Type: ebpf.ProgramArray, ValueSize: 4, Contents: []ebpf.MapKV{{Key: uint32(0), Value: subject}}},
	} {
		spec.KeySize, spec.MaxEntries = 4, 1
		if maps[i], err = ebpf.NewMap(spec); err != nil {
			return 0, 0, fmt.Errorf("make the flood's maps: %w", err)
		}
		defer maps[i].Close()
	}
	spec := &ebpf.ProgramSpec{Type: ebpf.XDP, AttachType: ebpf.AttachXDP, Instructions: f.instructions(maps[0], maps[1])}
	if frags {
		spec.Flags = unix.BPF_F_XDP_HAS_FRAGS
	}
	program, err := ebpf.NewProgram(spec)
	if err != nil {
		return 0, 0, fmt.Errorf("load the flood: %w", err)
	}
	defer program.Close()
	if verdict, each, err = program.Benchmark(f.Frame, f.Frames, f.Restarting); err == nil && verdict == aborted {
		err = errors.New("the flood's frame was aborted")
	}
	return verdict, each, err
}

// instructions step a linear congruential generator, write its source into the frame, and go to the subject.
func (f Flood) instructions(state, subject *ebpf.Map) asm.Instructions {
	// IPv4's source, and bits 32 to 63 of IPv6's, happen to lie in the same place.
	const sourceAt, dataAt, dataEndAt = 26, 0, 4
	return slices.Concat(f.restore(dataAt, dataEndAt), asm.Instructions{
		asm.LoadMapValue(asm.R2, state.FD(), 0),
		asm.LoadMem(asm.R0, asm.R2, 0, asm.DWord),
		asm.LoadImm(asm.R3, 6364136223846793005, asm.DWord),
		asm.Mul.Reg(asm.R0, asm.R3),
		asm.Add.Imm(asm.R0, 1),
		asm.StoreMem(asm.R2, 0, asm.R0, asm.DWord),

		asm.RSh.Imm(asm.R0, 32),
		asm.Mul.Imm(asm.R0, int32(f.Count)),
		asm.RSh.Imm(asm.R0, 32),
		asm.Add.Imm32(asm.R0, int32(f.First)),
		asm.Mul.Imm32(asm.R0, scatter),
		asm.And.Imm32(asm.R0, Sources-1),
		asm.Add.Imm32(asm.R0, lowest),
		asm.HostTo(asm.BE, asm.R0, asm.Word),

		asm.LoadMem(asm.R2, asm.R1, dataAt, asm.Word),
		asm.LoadMem(asm.R3, asm.R1, dataEndAt, asm.Word),
		asm.Mov.Reg(asm.R4, asm.R2),
		asm.Add.Imm(asm.R4, sourceAt+4),
		asm.JGT.Reg(asm.R4, asm.R3, "abort"),
		asm.StoreMem(asm.R2, sourceAt, asm.R0, asm.Word),

		asm.LoadMapPtr(asm.R2, subject.FD()),
		asm.Mov.Imm(asm.R3, 0),
		asm.FnTailCall.Call(),
		asm.Mov.Imm(asm.R0, aborted).WithSymbol("abort"),
		asm.Return(),
	})
}

func (f Flood) restore(dataAt, dataEndAt int16) asm.Instructions {
	if !f.Restores {
		return nil
	}
	code := asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, dataAt, asm.Word),
		asm.LoadMem(asm.R3, asm.R1, dataEndAt, asm.Word),
		asm.Mov.Reg(asm.R4, asm.R2),
		asm.Add.Imm(asm.R4, int32(len(f.Frame))),
		asm.JGT.Reg(asm.R4, asm.R3, "abort"),
	}
	for i, b := range f.Frame {
		code = append(code, asm.StoreImm(asm.R2, int16(i), int64(b), asm.Byte))
	}
	return code
}
