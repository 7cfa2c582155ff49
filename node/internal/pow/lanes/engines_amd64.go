//go:build !purego

package lanes

import (
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/hv-edge/hv-edge/node/internal/pow/digest"
)

func vectorEngines() (engines []Engine) {
	if cpu.X86.HasAVX512F && cpu.X86.HasAVX2 {
		engines = append(engines, kernels{
			keccakAVX512, sha512AVX512, blake2bAVX512, threefish256AVX512, threefish512AVX512, sha256AVX512, blake2sAVX512,
		}.engine("AVX-512"))
	}
	if cpu.X86.HasAVX2 {
		engines = append(engines, kernels{
			keccakAVX2, sha512AVX2, blake2bAVX2, threefish256AVX2, threefish512AVX2, sha256AVX2, blake2sAVX2,
		}.engine("AVX2"))
	}
	return engines
}

// rows is a kernel's memory. A row holds the same word of every lane.
type rows[Row any] struct {
	// Steps go from even to odd and back, so the state starts in even, and
	// ends there after an even number of them.
	even, odd [25]Row
	input     [16]Row // message or key
	spill     [30]Row
}

type (
	wideRow   = [Width / 2]uint64
	narrowRow = [Width]uint32
	wide      = rows[wideRow]
	narrow    = rows[narrowRow]

	// half is as many states as have room in wide rows.
	half = [Width / 2][32]byte
)

// The kernels see the layout through these.
const (
	rowBytes = uint64(unsafe.Sizeof(wideRow{}))
	oddAt    = unsafe.Offsetof(wide{}.odd)
	inputAt  = unsafe.Offsetof(wide{}.input)
	spillAt  = unsafe.Offsetof(wide{}.spill)
)

// byteRotations lets AVX2, which cannot rotate, turn narrow and wide words left
// by whole bytes in one shuffle.
var byteRotations = func() (shuffles [2][8][32]byte) { //nolint:unused // read by the assembly
	for kind, size := range []int{4, 8} {
		for by := range size {
			for i := range 32 {
				shuffles[kind][by][i] = byte(i%16/size*size + (i+size-by)%size)
			}
		}
	}
	return shuffles
}()

// kernels each repeat a step for every row of a table; gen/steps.go says what
// the steps are. A table picks an input row by its offset in bytes.
type kernels struct {
	keccak, sha512, blake2b, threefish256, threefish512 func(*wide, []uint64)
	sha256, blake2s                                     func(*narrow, []uint64)
}

func (k kernels) engine(name string) Engine {
	return Engine{name, func() Hasher {
		// Allocated apart, the rows start on a cache line.
		v := &vector{kernels: k, wide: new(wide), narrow: new(narrow)}
		v.skein256, v.skein512 = newSkein(v.wide, k.threefish256, 4), newSkein(v.wide, k.threefish512, 8)
		return v
	}}
}

type vector struct {
	kernels
	wide               *wide
	narrow             *narrow
	skein256, skein512 *skein
}

func (v *vector) Sum(b *Batch, algorithm digest.Algorithm) {
	switch algorithm {
	case digest.BLAKE2s256:
		v.sumNarrowBLAKE(b, blake2sStart, blake2sTable, &v.narrow.even, (*[8]narrowRow)(blake2sStart))
	case digest.BLAKE3:
		v.sumNarrowBLAKE(b, blake3Start, blake3Table, &v.narrow.odd, &noChain)
	case digest.SHA256:
		v.sumSHA256(b)
	case digest.Groestl256, digest.Groestl512, digest.Whirlpool:
		for i := range b {
			b[i] = Sum(algorithm, b[i])
		}
	default:
		v.sumWide((*half)(b[:]), algorithm)
		v.sumWide((*half)(b[Width/2:]), algorithm)
	}
}

func (v *vector) sumWide(h *half, algorithm digest.Algorithm) {
	switch algorithm {
	case digest.BLAKE2b512:
		v.sumBLAKE2b(h)
	case digest.SHA384:
		v.sumSHA512(h, &sha384Start)
	case digest.SHA512:
		v.sumSHA512(h, &sha512Start)
	case digest.Skein256:
		v.skein256.sum(h)
	case digest.Skein512:
		v.skein512.sum(h)
	default:
		v.sumKeccak(h, &keccakStarts[algorithm-digest.SHA3x256])
	}
}

// wideRows repeats each word in every lane.
func wideRows(words ...uint64) []wideRow {
	rows := make([]wideRow, len(words))
	for i, word := range words {
		for lane := range rows[i] {
			rows[i][lane] = word
		}
	}
	return rows
}

func narrowRows(words ...uint64) []narrowRow {
	rows := make([]narrowRow, len(words))
	for i, word := range words {
		for lane := range rows[i] {
			rows[i][lane] = uint32(word)
		}
	}
	return rows
}
