package ledger

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

func TestConcurrentUpdatesAreAllKept(t *testing.T) {
	dir := t.TempDir()
	var writers sync.WaitGroup
	for range 20 {
		writers.Go(func() {
			if err := New[int](dir, "count", 1).Update(func(n *int) { *n++ }); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	nodetest.Must(t, New[int](dir, "count", 1).Update(func(n *int) {
		if *n != 20 {
			t.Errorf("counted %d", *n)
		}
	}))
}

func TestUnreadableFileIsLeftAlone(t *testing.T) {
	for content, want := range map[string]string{"hv-edge count 2\n7": "newer", "hv-edge count 1\n{": "count: damaged"} {
		path := filepath.Join(t.TempDir(), "count")
		nodetest.Must(t, os.WriteFile(path, []byte(content), 0o600))
		err := New[int](filepath.Dir(path), "count", 1).Update(func(n *int) { *n++ })
		if after, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), want) || string(after) != content {
			t.Errorf("got %v and %q", err, after)
		}
	}
}
