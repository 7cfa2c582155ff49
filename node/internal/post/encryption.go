package post

import (
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Posts are encrypted so that any one of several passwords opens it.
// Every password in the protocol is an id.

// maxPasswords is how many passwords one box can have.
const maxPasswords = 32

const (
	nonceSize = chacha20poly1305.NonceSize
	slotSize  = nonceSize + chacha20poly1305.KeySize + chacha20poly1305.Overhead
)

// errPassword means that the password is not one of the box's.
var errPassword = errors.New("password opens no slot")

// encrypt encrypts plain under a random key, and that key under each password.
func encrypt(plain []byte, passwords []wire.Hash) ([]byte, error) {
	if len(passwords) == 0 || len(passwords) > maxPasswords {
		return nil, fmt.Errorf("%d passwords, want 1 to %d", len(passwords), maxPasswords)
	}
	key := wire.Random()
	box := append(weak.header(), byte(len(passwords)))
	for _, password := range passwords {
		box = appendSealed(box, weak.wrapKey(password[:]), key[:])
	}
	return appendSealed(box, key, plain), nil
}

// decrypt decrypts a box.
func decrypt(box, password []byte) ([]byte, error) {
	r := wire.NewReader(box)
	header := r.Take(headerSize)
	slots := r.Take(r.Uint(1) * slotSize)
	nonce, body := r.Take(nonceSize), r.Rest()
	if err := r.End(); err != nil {
		return nil, fmt.Errorf("encrypted data: %w", err)
	}
	if count := len(slots) / slotSize; count == 0 || count > maxPasswords {
		return nil, fmt.Errorf("encrypted data has %d slots, want 1 to %d", count, maxPasswords)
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
	return nil, errPassword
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
