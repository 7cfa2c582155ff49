package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestCommittedKernelsAreCurrent(t *testing.T) {
	for name, want := range files() {
		if got, err := os.ReadFile(filepath.Join("..", name)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is out of date (read error: %v): run go generate", name, err)
		}
	}
}
