// Package lockbox encrypts data so that any one of several passwords opens it.
// Every password in the protocol is an id.
package lockbox

import (
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/hv-edge/hv-edge/node/internal/codec"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// MaxPasswords is how many passwords one box can have.
const MaxPasswords = 32

const (
	nonceSize = chacha20poly1305.NonceSize
	slotSize  = nonceSize + chacha20poly1305.KeySize + chacha20poly1305.Overhead
)

// ErrPassword means that the password is not one of the box's.
var ErrPassword = errors.New("password opens no slot")

// Seal encrypts plain under a random key, and that key under each password.
func Seal(plain []byte, passwords []wire.Hash) ([]byte, error) {
	if len(passwords) == 0 || len(passwords) > MaxPasswords {
		return nil, fmt.Errorf("%d passwords, want 1 to %d", len(passwords), MaxPasswords)
	}
	var key wire.Hash
	rand.Read(key[:])
	box := append(weak.header(), byte(len(passwords)))
	for _, password := range passwords {
		box = appendSealed(box, weak.wrapKey(password[:]), key[:])
	}
	return appendSealed(box, key, plain), nil
}

// Open decrypts a box.
func Open(box, password []byte) ([]byte, error) {
	r := codec.NewReader(box)
	header := r.Take(headerSize)
	slots := r.Take(r.Uint(1) * slotSize)
	nonce, body := r.Take(nonceSize), r.Rest()
	if err := r.End(); err != nil {
		return nil, fmt.Errorf("encrypted data: %w", err)
	}
	if count := len(slots) / slotSize; count == 0 || count > MaxPasswords {
		return nil, fmt.Errorf("encrypted data has %d slots, want 1 to %d", count, MaxPasswords)
	}
	cost, err := profileOf(header)
	if err != nil {
		return nil, err
	}
	wrapper := newCipher(cost.wrapKey(password))
	for slot := range slices.Chunk(slots, slotSize) {
		if key, err := wrapper.Open(nil, slot[:nonceSize], slot[nonceSize:], nil); err == nil {
			return newCipher(wire.Hash(key)).Open(nil, nonce, body, nil)
		}
	}
	return nil, ErrPassword
}

func appendSealed(box []byte, key wire.Hash, plain []byte) []byte {
	var nonce [nonceSize]byte
	rand.Read(nonce[:])
	return newCipher(key).Seal(append(box, nonce[:]...), nonce[:], plain, nil)
}

func newCipher(key wire.Hash) cipher.AEAD {
	aead, err := chacha20poly1305.New(key[:])
	if err != nil {
		panic(err) // only a key of the wrong size fails
	}
	return aead
}
