//go:build !amd64 || purego

package lanes

import "github.com/hv-edge/hv-edge/node/internal/pow/digest"

func vectorEngines() []Engine { return nil }

// Sum is algorithm.Sum.
func Sum(algorithm digest.Algorithm, in [32]byte) [32]byte { return algorithm.Sum(in) }
