//go:build !purego

#include "textflag.h"

// Exchanges words between a and b, at one of three sizes. Each clobbers Y15.
#define ZIP32(a, b)  VPUNPCKLDQ b, a, Y15; VPUNPCKHDQ b, a, b; VMOVDQA Y15, a
#define ZIP64(a, b)  VPUNPCKLQDQ b, a, Y15; VPUNPCKHQDQ b, a, b; VMOVDQA Y15, a
#define ZIP128(a, b) VPERM2I128 $0x20, b, a, Y15; VPERM2I128 $0x31, b, a, b; VMOVDQA Y15, a

// Four registers, a stride apart in memory.
#define READ(op, at, p, stride, a, b, c, d) \
	op((at)(p), a); op((at+stride)(p), b); op((at+2*stride)(p), c); op((at+3*stride)(p), d)
#define WRITE(at, p, stride, a, b, c, d) \
	VMOVDQU a, (at)(p); VMOVDQU b, (at+stride)(p); VMOVDQU c, (at+2*stride)(p); VMOVDQU d, (at+3*stride)(p)
#define LOAD(from, r) VMOVDQU from, r
#define XOR(from, r)  VPXOR from, r, r
#define READ8(op, at, p, stride) \
	READ(op, at, p, stride, Y0, Y1, Y2, Y3); READ(op, at+4*stride, p, stride, Y4, Y5, Y6, Y7)

// Transposes 4 by 4 wide words from SI to DI.
#define WIDE(from, fromStride, to, toStride) \
	READ(LOAD, from, SI, fromStride, Y0, Y1, Y2, Y3); \
	ZIP64(Y0, Y1); ZIP64(Y2, Y3); ZIP128(Y0, Y2); ZIP128(Y1, Y3); \
	WRITE(to, DI, toStride, Y0, Y1, Y2, Y3)

// Transposes the 8 by 8 narrow words in Y0 to Y7, to DI.
#define NARROW(to, stride) \
	ZIP32(Y0, Y1); ZIP32(Y2, Y3); ZIP32(Y4, Y5); ZIP32(Y6, Y7); \
	ZIP64(Y0, Y2); ZIP64(Y1, Y3); ZIP64(Y4, Y6); ZIP64(Y5, Y7); \
	ZIP128(Y0, Y4); ZIP128(Y1, Y5); ZIP128(Y2, Y6); ZIP128(Y3, Y7); \
	WRITE(to, DI, stride, Y0, Y2, Y1, Y3); WRITE(to+4*stride, DI, stride, Y4, Y6, Y5, Y7)

TEXT ·loadWide(SB), NOSPLIT, $0-16
	MOVQ to+0(FP), DI
	MOVQ from+8(FP), SI
	WIDE(0, 32, 0, 64)
	WIDE(128, 32, 32, 64)
	VZEROUPPER
	RET

TEXT ·storeWide(SB), NOSPLIT, $0-16
	MOVQ to+0(FP), DI
	MOVQ from+8(FP), SI
	WIDE(0, 64, 0, 32)
	WIDE(32, 64, 128, 32)
	VZEROUPPER
	RET

TEXT ·loadNarrow(SB), NOSPLIT, $0-16
	MOVQ to+0(FP), DI
	MOVQ from+8(FP), SI
	READ8(LOAD, 0, SI, 32)
	NARROW(0, 64)
	READ8(LOAD, 256, SI, 32)
	NARROW(32, 64)
	VZEROUPPER
	RET

TEXT ·foldNarrow(SB), NOSPLIT, $0-24
	MOVQ to+0(FP), DI
	MOVQ state+8(FP), SI
	MOVQ chain+16(FP), DX
	READ8(LOAD, 0, DX, 64)
	READ8(XOR, 0, SI, 64)
	READ8(XOR, 512, SI, 64)
	NARROW(0, 32)
	READ8(LOAD, 32, DX, 64)
	READ8(XOR, 32, SI, 64)
	READ8(XOR, 544, SI, 64)
	NARROW(256, 32)
	VZEROUPPER
	RET
