package wire

import (
	"bytes"
	"errors"
	"testing"

	"github.com/andybalholm/brotli"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

func brotliFrame(t testing.TB, data []byte) []byte {
	frame := bytes.NewBuffer([]byte{methodBrotli})
	w := brotli.NewWriterLevel(frame, 1)
	_, err := w.Write(data)
	nodetest.Must(t, errors.Join(err, w.Close()))
	return frame.Bytes()
}

func TestRoundTripAndLimit(t *testing.T) {
	random := nodetest.NewRandom()
	methods := map[byte]bool{}
	for range 200 {
		data := bytes.Repeat(random.Bytes(1+random.IntN(100)), 1+random.IntN(4))
		for _, frame := range [][]byte{Compress(data), brotliFrame(t, data)} {
			methods[frame[0]] = true
			if got, err := Expand(frame, len(data)); err != nil || !bytes.Equal(got, data) {
				t.Fatalf("frame %x: got %x, %v", frame, got, err)
			}
			if _, err := Expand(frame, len(data)-1); !errors.Is(err, ErrTooLarge) {
				t.Fatalf("frame %x over the limit: got %v", frame, err)
			}
		}
	}
	if len(methods) != 3 {
		t.Errorf("only methods %v were tried", methods)
	}
}

func TestBrokenFrames(t *testing.T) {
	data := bytes.Repeat([]byte("hv-edge "), 50)
	fast, small := Compress(data), brotliFrame(t, data)
	overstated := bytes.Clone(fast)
	overstated[1]++
	for name, frame := range map[string][]byte{
		"empty":            {},
		"unknown method":   {3, 0},
		"no length":        {methodLZ4, 1},
		"length, no block": {methodLZ4, 0, 1, 0, 0},
		"cut LZ4":          fast[:len(fast)-2],
		"overstated LZ4":   overstated,
		"cut Brotli":       small[:len(small)-2],
		"no Brotli":        {methodBrotli},
	} {
		if got, err := Expand(frame, 1<<20); err == nil {
			t.Errorf("%s: expanded to %d bytes", name, len(got))
		}
	}
}

func TestUpstreamFrames(t *testing.T) {
	var file struct {
		Compression struct {
			Plaintext string
			LZ4       nodetest.Hex `json:"lz4_frame_hex"`
			Brotli    nodetest.Hex `json:"brotli_frame_hex"`
		}
	}
	nodetest.Upstream(t, "foundation-vectors.json", &file)
	for _, frame := range [][]byte{file.Compression.LZ4, file.Compression.Brotli} {
		if got, err := Expand(frame, 1<<10); err != nil || string(got) != file.Compression.Plaintext {
			t.Errorf("got %q, %v", got, err)
		}
	}
}

func FuzzExpand(f *testing.F) {
	const limit = 4096
	for _, data := range [][]byte{nil, make([]byte, limit), make([]byte, 1<<20)} {
		f.Add(Compress(data))
		f.Add(brotliFrame(f, data))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		data, err := Expand(frame, limit)
		if err != nil {
			return
		}
		if again, err := Expand(Compress(data), limit); err != nil || !bytes.Equal(again, data) {
			t.Errorf("%d bytes did not survive framing again: %v", len(data), err)
		}
	})
}
