package post

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestUpstreamVector(t *testing.T) {
	var v struct {
		Encryption struct {
			Message struct {
				Box      nodetest.Hex `json:"ciphertext_hex"`
				Plain    nodetest.Hex `json:"plaintext_hex"`
				Accepted []string     `json:"passwords_accepted"`
			}
		}
	}
	nodetest.Upstream(t, "foundation-vectors.json", &v)
	m := v.Encryption.Message
	if plain, err := decrypt(m.Box, []byte(m.Accepted[1])); err != nil || !bytes.Equal(plain, m.Plain) {
		t.Errorf("got %q, %v", plain, err)
	}
}

func TestEncryptionRoundTrip(t *testing.T) {
	random := nodetest.NewRandom()
	for range 50 {
		var passwords []wire.Hash
		for range 1 + random.IntN(maxPasswords) {
			passwords = append(passwords, wire.Hash{byte(random.IntN(4))})
		}
		want := random.Bytes(random.IntN(500))
		box, err := encrypt(want, passwords)
		nodetest.Must(t, err)
		password := passwords[random.IntN(len(passwords))]
		if got, err := decrypt(box, password[:]); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("got %x, %v", got, err)
		}
		if _, err := decrypt(box, []byte("other")); !errors.Is(err, errPassword) {
			t.Fatalf("with another password: %v", err)
		}
		box[len(box)-1] ^= 1
		if _, err := decrypt(box, password[:]); err == nil {
			t.Fatal("opened an altered box")
		}
	}
}

func TestOnlyKnownCostsArePaid(t *testing.T) {
	box, err := encrypt(nil, []wire.Hash{{}})
	nodetest.Must(t, err)
	for i := range headerSize {
		altered := slices.Clone(box)
		altered[i] += 3
		if _, err := decrypt(altered, make([]byte, 32)); err == nil || errors.Is(err, errPassword) {
			t.Errorf("byte %d: %v", i, err)
		}
	}
}

func FuzzDecrypt(f *testing.F) {
	box, err := encrypt([]byte("plain"), []wire.Hash{{}})
	nodetest.Must(f, err)
	f.Add(box)
	f.Fuzz(func(t *testing.T, input []byte) {
		if plain, err := decrypt(input, make([]byte, 32)); err == nil && string(plain) != "plain" {
			t.Errorf("opened to %q", plain)
		}
	})
}
