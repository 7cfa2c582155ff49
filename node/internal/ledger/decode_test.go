package ledger

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

type tally = map[int]uint64

func TestValueRoundTrip(t *testing.T) {
	random, dir, want := nodetest.NewRandom(), t.TempDir(), tally{}
	for range 20 {
		nodetest.Must(t, New[tally](dir, "tally", 1).Update(func(got *tally) {
			if !maps.Equal(*got, want) {
				t.Fatalf("got %v, want %v", *got, want)
			}
			want[random.Int()] = random.Uint64()
			*got = want
		}))
	}
}

func FuzzFile(f *testing.F) {
	f.Add([]byte("hv-edge tally 1\n{\"1\":2}"))
	f.Add([]byte("hv-edge tally 1\n["))
	f.Fuzz(func(t *testing.T, content []byte) {
		dir := t.TempDir()
		path := filepath.Join(dir, "tally")
		nodetest.Must(t, os.WriteFile(path, content, 0o600))
		if New[tally](dir, "tally", 1).Update(func(*tally) {}) == nil {
			return
		}
		if left, err := os.ReadFile(path); err != nil || !bytes.Equal(left, content) {
			t.Errorf("a refused file became %q, %v", left, err)
		}
	})
}
