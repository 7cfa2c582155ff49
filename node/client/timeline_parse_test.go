package client

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

func TestTimelineRoundTrip(t *testing.T) {
	random := nodetest.NewRandom()
	prefixes := []string{"", "#", "@", "replies:", "sequels:"}
	for range 200 {
		name := prefixes[random.IntN(len(prefixes))] + hex.EncodeToString(random.Bytes(32))
		if got, err := ParseTimeline(name); err != nil || got.String() != name {
			t.Fatalf("%s became %v, %v", name, got, err)
		}
	}
}

func FuzzParseTimeline(f *testing.F) {
	for _, seed := range []string{"#Edge", "#ΟΔΟΣ", "#İstanbul", "##", "replies:" + strings.Repeat("aB", 32)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		first, err := ParseTimeline(name)
		if err != nil {
			return
		}
		if second, err := ParseTimeline(first.String()); err != nil || second != first {
			t.Errorf("%q became %v, and then %v, %v", name, first, second, err)
		}
	})
}
