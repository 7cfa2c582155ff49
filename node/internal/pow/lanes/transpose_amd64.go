//go:build !purego

package lanes

// These move between states and rows of little-endian words. They need AVX2.

//go:noescape
func loadWide(to *[4]wideRow, from *half)

//go:noescape
func storeWide(to *half, from *[4]wideRow)

//go:noescape
func loadNarrow(to *[8]narrowRow, from *Batch)

// foldNarrow stores the XOR of the chain and both halves of the state.
//
//go:noescape
func foldNarrow(to *Batch, state *[16]narrowRow, chain *[8]narrowRow)
