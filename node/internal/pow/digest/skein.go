package digest

// Skein 1.3. Each step here is a whole UBI pass of one block: the
// configuration, then the message, then the output counter.

// The high word of a tweak: the block's type, marked both first and final.
const (
	skeinConfig  = 3<<62 | 4<<56
	skeinMessage = 3<<62 | 48<<56
	skeinOutput  = 3<<62 | 63<<56
)

const (
	skeinSchema      = 1<<32 | '3'<<24 | 'A'<<16 | 'H'<<8 | 'S' // version 1 of "SHA3"
	threefishParity  = 0x1bd11bdaa9fc1a22
	threefishSubkeys = 19
)

var (
	skein256Start = ubi256(words{}, words{skeinSchema, 256}, 32, skeinConfig)
	skein512Start = ubi512([8]uint64{}, [8]uint64{skeinSchema, 512}, 32, skeinConfig)
)

func skein256(in words) words {
	chain := ubi256(skein256Start, in, 32, skeinMessage)
	return ubi256(chain, words{}, 8, skeinOutput)
}

func skein512(in words) words {
	chain := ubi512(skein512Start, [8]uint64{in[0], in[1], in[2], in[3]}, 32, skeinMessage)
	chain = ubi512(chain, [8]uint64{}, 8, skeinOutput)
	return words(chain[:4])
}

// extendKey fills schedule with the key and its parity word, over and over, so
// that subkey s is the window starting at s.
func extendKey(schedule, key []uint64) {
	parity := uint64(threefishParity)
	for i, word := range key {
		schedule[i] = word
		parity ^= word
	}
	schedule[len(key)] = parity
	for i := len(key) + 1; i < len(schedule); i++ {
		schedule[i] = schedule[i-len(key)-1]
	}
}

func mix(x, y uint64, by int) (uint64, uint64) {
	return x + y, rol(y, by) ^ (x + y)
}

// ubi256 encrypts block with Threefish-256 and feeds it forward. The word
// permutation is in the choice of operands.
func ubi256(key, block words, length, kind uint64) words {
	var schedule [threefishSubkeys + 3]uint64
	extendKey(schedule[:], key[:])
	t0, t1 := length, kind
	a, b, c, d := block[0], block[1], block[2], block[3]
	for s := range uint64(threefishSubkeys) {
		k := (*words)(schedule[s:])
		a, b, c, d = a+k[0], b+k[1]+t0, c+k[2]+t1, d+k[3]+s
		t0, t1 = t1, t0^t1
		if s == threefishSubkeys-1 {
			break
		}
		if s%2 == 0 {
			a, b = mix(a, b, 14)
			c, d = mix(c, d, 16)
			a, d = mix(a, d, 52)
			c, b = mix(c, b, 57)
			a, b = mix(a, b, 23)
			c, d = mix(c, d, 40)
			a, d = mix(a, d, 5)
			c, b = mix(c, b, 37)
		} else {
			a, b = mix(a, b, 25)
			c, d = mix(c, d, 33)
			a, d = mix(a, d, 46)
			c, b = mix(c, b, 12)
			a, b = mix(a, b, 58)
			c, d = mix(c, d, 22)
			a, d = mix(a, d, 32)
			c, b = mix(c, b, 32)
		}
	}
	return words{a ^ block[0], b ^ block[1], c ^ block[2], d ^ block[3]}
}

// ubi512 is ubi256 for Threefish-512.
func ubi512(key, block [8]uint64, length, kind uint64) [8]uint64 {
	var schedule [threefishSubkeys + 7]uint64
	extendKey(schedule[:], key[:])
	t0, t1 := length, kind
	a, b, c, d, e, f, g, h := block[0], block[1], block[2], block[3], block[4], block[5], block[6], block[7]
	for s := range uint64(threefishSubkeys) {
		k := (*[8]uint64)(schedule[s:])
		a, b, c, d, e, f, g, h = a+k[0], b+k[1], c+k[2], d+k[3], e+k[4], f+k[5]+t0, g+k[6]+t1, h+k[7]+s
		t0, t1 = t1, t0^t1
		if s == threefishSubkeys-1 {
			break
		}
		if s%2 == 0 {
			a, b = mix(a, b, 46)
			c, d = mix(c, d, 36)
			e, f = mix(e, f, 19)
			g, h = mix(g, h, 37)
			c, b = mix(c, b, 33)
			e, h = mix(e, h, 27)
			g, f = mix(g, f, 14)
			a, d = mix(a, d, 42)
			e, b = mix(e, b, 17)
			g, d = mix(g, d, 49)
			a, f = mix(a, f, 36)
			c, h = mix(c, h, 39)
			g, b = mix(g, b, 44)
			a, h = mix(a, h, 9)
			c, f = mix(c, f, 54)
			e, d = mix(e, d, 56)
		} else {
			a, b = mix(a, b, 39)
			c, d = mix(c, d, 30)
			e, f = mix(e, f, 34)
			g, h = mix(g, h, 24)
			c, b = mix(c, b, 13)
			e, h = mix(e, h, 50)
			g, f = mix(g, f, 10)
			a, d = mix(a, d, 17)
			e, b = mix(e, b, 25)
			g, d = mix(g, d, 29)
			a, f = mix(a, f, 39)
			c, h = mix(c, h, 43)
			g, b = mix(g, b, 8)
			a, h = mix(a, h, 35)
			c, f = mix(c, f, 56)
			e, d = mix(e, d, 22)
		}
	}
	return [8]uint64{
		a ^ block[0], b ^ block[1], c ^ block[2], d ^ block[3],
		e ^ block[4], f ^ block[5], g ^ block[6], h ^ block[7],
	}
}
