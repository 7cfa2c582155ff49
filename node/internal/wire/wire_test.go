package wire

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

func TestRoundTrip(t *testing.T) {
	type values struct {
		Hash      Hash
		Salt      Salt
		Signature Signature
		Time      Millis
	}
	random := nodetest.NewRandom()
	for range 200 {
		want := values{Hash(random.Bytes(32)), Salt(random.Bytes(8)), Signature(random.Bytes(64)), Millis(random.Uint64())}
		text, err := json.Marshal(want)
		nodetest.Must(t, err)
		var got values
		nodetest.Must(t, json.Unmarshal(text, &got))
		if got != want || ReadMillis(want.Time.Bytes()) != want.Time {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

func FuzzHex(f *testing.F) {
	for _, seed := range []string{"0123456789ABCDEF", "0123456789abcd", "0123456789abcdef00", "0x23456789abcdef"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var salt Salt
		if salt.UnmarshalText(text) != nil {
			return
		}
		if again, _ := salt.MarshalText(); !bytes.EqualFold(again, text) {
			t.Errorf("%q was read as %s", text, again)
		}
	})
}
