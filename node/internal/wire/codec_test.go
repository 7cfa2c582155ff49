package wire

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

func TestListsAreBoundedAndNeverNull(t *testing.T) {
	if got := string(JSON(IDs(nil))); got != "[]" {
		t.Errorf("got %s", got)
	}
	for _, text := range []string{"null", "{}", "[" + strings.Repeat("1,", MaxList) + "1]"} {
		if _, err := ParseJSON[List[int]]([]byte(text)); err == nil {
			t.Errorf("decoded %.20s", text)
		}
	}
	if _, err := ParseJSON[json.RawMessage]([]byte("1" + strings.Repeat(" ", MaxJSON))); err == nil {
		t.Error("decoded JSON over the limit")
	}
}

func TestFieldsRoundTrip(t *testing.T) {
	random := nodetest.NewRandom()
	for range 50 {
		var want, got IDs
		for range random.IntN(MaxList + 1) {
			want = append(want, Hash(random.Bytes(32)))
		}
		n := random.IntN(1 << 31)
		r := NewReader(slices.Concat(Prefixed(want), Uint32(n), Bool(true)))
		if r.Prefixed(&got); !slices.Equal(got, want) || r.Uint(4) != uint64(n) || !r.Bool() || r.End() != nil {
			t.Fatalf("got %v, %v", got, r.End())
		}
	}
}

func FuzzPrefixed(f *testing.F) {
	f.Add(Prefixed(IDs{{1}}))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff[]"))
	f.Fuzz(func(t *testing.T, input []byte) {
		var ids IDs
		NewReader(input).Prefixed(&ids)
		if len(ids) > MaxList {
			t.Errorf("%d items", len(ids))
		}
	})
}
