package digest

import (
	"encoding/hex"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

// What 1,000 applications make of 32 zero bytes, according to the RustCrypto
// and blake3 crates. A chain that long reaches every entry of every table.
var chains = [Count]struct{ name, want string }{
	BLAKE2s256: {"BLAKE2s256", "10101cfa0abdd4d291fe1cef35e2f60ea1d40e82529847ed16e90bcc77d29282"},
	BLAKE2b512: {"BLAKE2b512", "deb9217ae4ce40929ba6e31222c7c9186e75d8bd2e786dd0d86f1c8f98d90c35"},
	SHA256:     {"SHA256", "36c1cb4f826ae42ceba848227e0c5f786178ca9dceca6772e5d728d09c30a2f6"},
	SHA384:     {"SHA384", "2b37f50f711cd32910d265c0090534c6089858a2120cd8c6e9e872e5668c529a"},
	SHA512:     {"SHA512", "b5d0b6ce4bda6be802a7417affb70d9127307c892a0e6f2fad201cb6c221f7c3"},
	SHA3x256:   {"SHA3x256", "52cf48e88ce4dea40f272b6aaf083675ade26504a0129f51ec30204a2fdb1c5b"},
	SHA3x384:   {"SHA3x384", "74da859fc9de1e667a7a56cbb3e2cb4672756ea84d5eda5712fe3e206b521776"},
	SHA3x512:   {"SHA3x512", "69250a3de3ff68c08847c0b88f2ec56f5b983105dd792dcac39fb7431a081cce"},
	Keccak256:  {"Keccak256", "2753f483089f9c0c15f83873ae82f3523b900b7d8fc6d9d58abea890cb6c7788"},
	Keccak384:  {"Keccak384", "356cbccd89e34d9f00ba2ab5659692162eeecd3191e3489387139c3441ea6291"},
	Keccak512:  {"Keccak512", "aff8aeb1540fc6bbc90356a61d3772edaebdc5edfaeb960c6ed8439e440e9a98"},
	Groestl256: {"Groestl256", "3540c65069178467622bbaad372f70b34670ee6920693248aaf6639ff1b6a336"},
	Groestl512: {"Groestl512", "6d5d4613c2b70049c13c11194080c5bee2dea1931a46adef2e38e4c329d8422a"},
	Whirlpool:  {"Whirlpool", "aa4080bf810ec33e2fd40e5e04bf236512f1c9ff40be39a7838493881154b83c"},
	Skein256:   {"Skein256", "2f76550d201ee929c1fa7c43c144a8197ddb03ad88278071160185982c2ca429"},
	Skein512:   {"Skein512", "e7b6a64f63cb00094cb23481a26f174af36cefbf614a79411aa251e13eb5a7e0"},
	BLAKE3:     {"BLAKE3", "d2a5133428f323e3c33e17dd288f468aea795fd7cb9ad3ffe02df526c7af8655"},
}

func TestChains(t *testing.T) {
	for algorithm, chain := range chains {
		var state [32]byte
		for range 1000 {
			state = Algorithm(algorithm).Sum(state)
		}
		if got := hex.EncodeToString(state[:]); got != chain.want {
			t.Errorf("%s: got %s, want %s", chain.name, got, chain.want)
		}
	}
}

func TestUpstreamSingleSteps(t *testing.T) {
	var file struct {
		Steps struct {
			Input   nodetest.Hex `json:"input_hex"`
			Outputs [Count]struct {
				Want string `json:"first_32_bytes_hex"`
			}
		} `json:"derived_single_steps"`
	}
	nodetest.Upstream(t, "pow-vectors.json", &file)
	for algorithm, output := range file.Steps.Outputs {
		if got := Algorithm(algorithm).Sum([32]byte(file.Steps.Input)); hex.EncodeToString(got[:]) != output.Want {
			t.Errorf("%s: got %x, want %s", chains[algorithm].name, got, output.Want)
		}
	}
}

func BenchmarkSum(b *testing.B) {
	for algorithm, chain := range chains {
		b.Run(chain.name, func(b *testing.B) {
			var state [32]byte
			for b.Loop() {
				state = Algorithm(algorithm).Sum(state)
			}
		})
	}
}
