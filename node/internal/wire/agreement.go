package wire

import "math/bits"

// Agreement counts the leading bits that two ids share. It is the protocol's
// only measure of nearness.
func Agreement(a, b Hash) int {
	for i := range a {
		if differs := a[i] ^ b[i]; differs != 0 {
			return 8*i + bits.LeadingZeros8(differs)
		}
	}
	return 8 * len(a)
}
