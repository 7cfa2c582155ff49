package main

import "slices"

// keccak is one round of Keccak-f[1600]. A table row is the round's constant.
func keccak(m *machine) {
	a := m.state(25)
	var parity, turned [5]*value
	for x := range 5 {
		parity[x] = m.xor(a[x], a[x+5], a[x+10], a[x+15], a[x+20])
	}
	for x := range 5 {
		turned[x] = m.xor(m.rotateLeft(parity[(x+1)%5], 1), parity[(x+4)%5])
	}
	var rho [25]int
	for t, x, y := 1, 1, 0; t <= 24; t, x, y = t+1, y, (2*x+3*y)%5 {
		rho[x+5*y] = t * (t + 1) / 2 % 64
	}
	for y := range 5 {
		var row [5]*value
		for x := range 5 {
			from := (x+3*y)%5 + 5*x
			row[x] = m.rotateLeft(m.xor(a[from], turned[from%5]), rho[from])
		}
		for x := range 5 {
			lane := m.chi(row[x], row[(x+1)%5], row[(x+2)%5])
			if x+y == 0 {
				lane = m.xor(lane, m.constant())
			}
			m.store(x+5*y, lane)
		}
	}
}

// sha2 is eight rounds, given the distances in Σ0, Σ1, σ0 and σ1. The state is
// the 8 working words and then the next 16 of the schedule. A table row is the
// rounds' constants.
func sha2(sigma [4][3]int) func(*machine) {
	return func(m *machine) {
		mix := func(x *value, by [3]int, last func(*value, int) *value) *value {
			return m.xor(m.rotateRight(x, by[0]), m.rotateRight(x, by[1]), last(x, by[2]))
		}
		state := m.state(24)
		v, w := state[:8], state[8:]
		for i := range 8 {
			t := m.add(v[7], w[i], m.constant(), m.choose(v[4], v[5], v[6]), mix(v[4], sigma[1], m.rotateRight))
			e := m.add(t, v[3])
			a := m.add(t, m.majority(v[0], v[1], v[2]), mix(v[0], sigma[0], m.rotateRight))
			v = []*value{a, v[0], v[1], v[2], e, v[4], v[5], v[6]}

			w = append(w, m.add(mix(w[i+1], sigma[2], m.shiftRight), w[i], w[i+9], mix(w[i+14], sigma[3], m.shiftRight)))
			m.store(16+i, w[16+i])
		}
		m.store(0, slices.Concat(v, w[8:16])...)
	}
}

// blake is one round of BLAKE2 or BLAKE3, given its rotations. A table row
// picks the 16 message words.
func blake(by [4]int) func(*machine) {
	return func(m *machine) {
		v := m.state(16)
		for slant := range 2 {
			for i := range 4 {
				a, b, c, d := i, 4+(i+slant)%4, 8+(i+2*slant)%4, 12+(i+3*slant)%4
				for half := range 2 {
					v[a] = m.add(m.input(), v[a], v[b])
					v[d] = m.rotateRight(m.xor(v[a], v[d]), by[2*half])
					v[c] = m.add(v[d], v[c])
					v[b] = m.rotateRight(m.xor(v[c], v[b]), by[2*half+1])
				}
			}
		}
		m.store(0, v...)
	}
}

// threefish is eight rounds, with a subkey after the fourth and the last. For
// each subkey, a table row picks the key words, then holds two tweak words and
// the subkey's number.
func threefish(permutation []int, by [8][]int) func(*machine) {
	return func(m *machine) {
		v := m.state(len(permutation))
		for round := range by {
			for i, distance := range by[round] {
				v[2*i] = m.add(v[2*i], v[2*i+1])
				v[2*i+1] = m.xor(m.rotateLeft(v[2*i+1], distance), v[2*i])
			}
			mixed := slices.Clone(v)
			for i, from := range permutation {
				v[i] = mixed[from]
			}
			if round%4 == 3 {
				for i := range v {
					v[i] = m.add(m.input(), v[i])
				}
				for i := len(v) - 3; i < len(v); i++ {
					v[i] = m.add(v[i], m.constant())
				}
			}
		}
		m.store(0, v...)
	}
}
