package markup

import (
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

func TestTextRoundTrip(t *testing.T) {
	random := nodetest.NewRandom()
	words := []string{"plain", "café", "<b>", "&amp;", `"quoted"`, "a<b>c&d", "#Edge", "it's", "日本語", "@" + strings.Repeat("ab", 32)}
	for range 200 {
		var line []string
		for range 1 + random.IntN(8) {
			line = append(line, words[random.IntN(len(words))])
		}
		if want := strings.Join(line, " "); Text(HTML(want)) != want {
			t.Fatalf("%q became %q", want, Text(HTML(want)))
		}
	}
}
