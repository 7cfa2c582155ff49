package phrase

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/big"
	"math/bits"
	"strings"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// stream is ChaCha with 12 rounds, which no library of ours offers. Each word gives only its lowest byte.
type stream struct {
	state, block [16]uint32
	used         int
}

func newStream(key wire.Hash) *stream {
	s, start := &stream{used: 16}, append([]byte("expand 32-byte k"), key[:]...)
	for i := range len(start) / 4 {
		s.state[i] = binary.LittleEndian.Uint32(start[4*i:])
	}
	return s
}

func (s *stream) read(into []byte) {
	for i := range into {
		if s.used == len(s.block) {
			s.refill()
		}
		into[i] = byte(s.block[s.used])
		s.used++
	}
}

func (s *stream) refill() {
	x := s.state
	for round := range 12 {
		for a, slant := 0, round%2; a < 4; a++ {
			b, c, d := 4+(a+slant)%4, 8+(a+2*slant)%4, 12+(a+3*slant)%4
			for _, by := range [2][2]int{{16, 12}, {8, 7}} {
				x[a] += x[b]
				x[d] = bits.RotateLeft32(x[d]^x[a], by[0])
				x[c] += x[d]
				x[b] = bits.RotateLeft32(x[b]^x[c], by[1])
			}
		}
	}
	for i := range x {
		s.block[i] = x[i] + s.state[i]
	}
	s.state[12]++
	s.used = 0
}

// polynomial draws each coefficient as a sum, as the Falcon specification does.
func (s *stream) polynomial() (p polynomial) {
	const draws = 4096
	for i := range draws {
		p[i/(draws/degree)] += s.gaussian()
	}
	return p
}

// tails is the specification's table of a half Gaussian: the chance of exceeding each value, times 2^72.
var tails = func() (table [][]byte) {
	for decimal := range strings.FieldsSeq(`3024686241123004913666 1564742784480091954050 636254429462080897535
		199560484645026482916 47667343854657281903 8595902006365044063 1163297957344668388 117656387352093658
		8867391802663976 496969357462633 20680885154299 638331848991 14602316184 247426747 3104126 28824 198 1`) {
		n, _ := new(big.Int).SetString(decimal, 10)
		table = append(table, n.FillBytes(make([]byte, 9)))
	}
	return table
}()

// gaussian is the specification's SamplerZ, centred on zero. Its exponential is a polynomial
// that agrees with math.Exp to about 47 bits, so the two decide alike but for a chance that small.
func (s *stream) gaussian() int64 {
	const sigma, widest = 1.43300980528773, 1.8205
	const scale = (sigma - 0.001) / sigma
	for {
		var drawn [17]byte
		s.read(drawn[:])
		var half int64
		for int(half) < len(tails) && bytes.Compare(drawn[:9], tails[half]) < 0 {
			half++
		}
		z := -half
		if drawn[9]&1 == 1 {
			z = half + 1
		}
		chance := scale * math.Exp(float64(half*half)/(2*widest*widest)-float64(z*z)/(2*sigma*sigma))
		if float64(binary.BigEndian.Uint64(drawn[9:])<<8) < math.Ldexp(chance, 64) {
			return z
		}
	}
}
