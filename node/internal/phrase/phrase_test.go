package phrase

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// The stock 1.0.8 library derived these; see node/testdata/stock/README.md.
func TestKeysAreTheStockClients(t *testing.T) {
	content, err := os.ReadFile(cmp.Or(os.Getenv("HV_STOCK_KEYS"), nodetest.Testdata(t, "stock/keys.jsonl")))
	nodetest.Must(t, err)
	if len(content) == 0 {
		t.Fatal("no keys to compare")
	}
	for line := range bytes.Lines(content) {
		var want struct {
			Phrase     string
			Seed       wire.Hash `json:"signature_key"`
			Commitment wire.Hash `json:"pq_commitment"`
		}
		nodetest.Must(t, json.Unmarshal(line, &want))
		if seed, commitment, err := Keys(want.Phrase); err != nil || seed != want.Seed || commitment != want.Commitment {
			t.Errorf("%q gave %v and %v, %v", want.Phrase, seed, commitment, err)
		}
	}
}
