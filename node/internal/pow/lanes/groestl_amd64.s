//go:build !purego

#include "textflag.h"

// Adds a row's constants, shifts it, and substitutes its bytes. X8 is zero.
#define SUBSTITUTE(row, x) \
	VMOVDQU (16*row)(DI), x; VPXOR (16*row)(SI), x, x; VPSHUFB (16*row)(DX), x, x; VAESENCLAST X8, x, x

// Doubles X9 in AES's field. X11 holds the polynomial in each byte.
#define DOUBLE VPCMPGTB X9, X8, X10; VPAND X11, X10, X10; VPADDB X9, X9, X9; VPXOR X10, X9, X9

// MixBytes multiplies by circ(2, 2, 3, 4, 5, 3, 5, 7). For rows a, with indices mod 8:
//	t[i] = a[i] + a[i+1]
//	y[i] = a[i] + t[i+2] + t[i+4]
//	new a[i] = y[i+2] + 2(y[i+5] + 2(t[i+3] + t[i+6]))
#define T(i, a, a1, t) VPXOR a, a1, t; VMOVDQU t, (16*i)(SP)
#define Y(a, t2, t4)   VPXOR t2, a, a; VPXOR t4, a, a
#define MIX(i, y2, y5) \
	VMOVDQU (16*((i+3)&7))(SP), X9; VPXOR (16*((i+6)&7))(SP), X9, X9; DOUBLE; \
	VPXOR y5, X9, X9; DOUBLE; VPXOR y2, X9, X9; VMOVDQU X9, (16*i)(DI)

TEXT ·groestlRounds(SB), NOSPLIT, $128-40
	MOVQ state+0(FP), DI
	MOVQ shuffles+8(FP), DX
	MOVQ constants_base+16(FP), SI
	MOVQ constants_len+24(FP), CX
	MOVL $0x1b1b1b1b, AX
	VPXOR X8, X8, X8
round:
	SUBSTITUTE(0, X0); SUBSTITUTE(1, X1); SUBSTITUTE(2, X2); SUBSTITUTE(3, X3)
	SUBSTITUTE(4, X4); SUBSTITUTE(5, X5); SUBSTITUTE(6, X6); SUBSTITUTE(7, X7)

	T(0, X0, X1, X8); T(1, X1, X2, X9); T(2, X2, X3, X10); T(3, X3, X4, X11)
	T(4, X4, X5, X12); T(5, X5, X6, X13); T(6, X6, X7, X14); T(7, X7, X0, X15)
	Y(X0, X10, X12); Y(X1, X11, X13); Y(X2, X12, X14); Y(X3, X13, X15)
	Y(X4, X14, X8); Y(X5, X15, X9); Y(X6, X8, X10); Y(X7, X9, X11)

	VPXOR X8, X8, X8
	VMOVD AX, X11
	VPSHUFD $0, X11, X11
	MIX(0, X2, X5); MIX(1, X3, X6); MIX(2, X4, X7); MIX(3, X5, X0)
	MIX(4, X6, X1); MIX(5, X7, X2); MIX(6, X0, X3); MIX(7, X1, X4)

	ADDQ $128, SI
	DECQ CX
	JNZ round
	RET
