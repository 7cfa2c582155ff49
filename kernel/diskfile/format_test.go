package diskfile

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"
	"testing"
)

func TestRoundTrip(t *testing.T) {
	random, path := rand.NewChaCha8([32]byte{}), filepath.Join(t.TempDir(), "file")
	for range 20 {
		format, want := Format{"test", 2 + random.Uint64()%1000}, make([]byte, 1+random.Uint64()%100)
		_, _ = random.Read(want)
		must(t, format.Replace(path, want))
		if got, err := format.Read(path, len(want)); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("got %x, %v; want %x", got, err, want)
		}
		if _, err := format.Read(path, len(want)-1); err == nil {
			t.Fatal("read past the limit")
		}
		if _, err := (Format{"test", format.Version - 1}).Read(path, 1000); err == nil {
			t.Fatal("read a newer format")
		}
	}
}

func FuzzBody(f *testing.F) {
	format := Format{"test", 2}
	f.Add([]byte("hv-edge test 2\nbody"))
	f.Add([]byte("hv-edge test 3\n"))
	f.Fuzz(func(t *testing.T, content []byte) {
		if body, err := format.body(content); err == nil && !bytes.Equal(append(format.Header(), body...), content) {
			t.Errorf("%q gave the body %q", content, body)
		}
	})
}
