package bpf

import (
	"testing"

	"github.com/cilium/ebpf/asm"
)

// Later kernels give each function a stack of its own, so loading the program there shows nothing.
func TestTheStackFitsLinux61(t *testing.T) {
	const most, granule = 512, 32
	spec, err := loadFilter()
	must(t, err)
	code := spec.Programs["hv_edge"].Instructions
	frames, calls, function := map[string]int64{}, map[string][]string{}, ""
	var holdsFrame [asm.RFP]bool
	for _, ins := range code {
		if ins.Symbol() != "" {
			function = ins.Symbol()
		}
		switch class, op := ins.OpCode.Class(), ins.OpCode.ALUOp(); {
		case ins.IsFunctionCall():
			calls[function] = append(calls[function], ins.Reference())
		case class.IsStore() && ins.Dst == asm.RFP:
			frames[function] = max(frames[function], -int64(ins.Offset))
		case class.IsALU():
			if op == asm.Add && holdsFrame[ins.Dst] {
				frames[function] = max(frames[function], -ins.Constant)
			}
			holdsFrame[ins.Dst] = op == asm.Mov && ins.Src == asm.RFP
		}
	}
	var depth func(string) int64
	depth = func(function string) (deepest int64) {
		for _, callee := range calls[function] {
			deepest = max(deepest, depth(callee))
		}
		return deepest + (max(frames[function], 1)+granule-1)/granule*granule
	}
	if got := depth("hv_edge"); got > most || len(calls) == 0 {
		t.Errorf("the deepest calls take %d bytes of stack, and %d are allowed; the frames are %v", got, most, frames)
	}
}
