package peer

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// StockIdentitySize is the length of the form in which stock servers keep an identity.
const StockIdentitySize = 209

var identityFormat = diskfile.Format{Name: "identity", Version: 1}

// Stock returns the stock form, which includes the private key.
func (i *Identity) Stock() []byte {
	return slices.Concat(i.private.Seed(), i.Key[:], i.Commitment[:], i.Stamp.Append(nil), []byte{i.Bits}, i.ID[:])
}

// ParseStockIdentity reads the stock form, and checks every field against the others.
func ParseStockIdentity(b []byte, minBits uint8) (*Identity, error) {
	if len(b) != StockIdentitySize {
		return nil, fmt.Errorf("identity is %d bytes long, want %d", len(b), StockIdentitySize)
	}
	private := ed25519.NewKeyFromSeed(b[:32])
	if !ed25519.PublicKey(b[32:64]).Equal(private.Public()) {
		return nil, errors.New("identity's public key does not match its private key")
	}
	i := assemble(private, PublicIdentity{
		Server: pow.Server{Key: wire.Hash(b[32:]), Commitment: wire.Hash(b[64:])},
		Stamp:  pow.ReadStamp(b[96:]),
	})
	if i.Bits != b[176] || i.ID != wire.Hash(b[177:]) {
		return nil, errors.New("identity's work does not yield its id")
	}
	if _, err := i.Prove(minBits); err != nil {
		return nil, err
	}
	return i, nil
}

// ReadIdentity takes the stock form, or a copy of an identity file.
func ReadIdentity(r io.Reader, minBits uint8) (*Identity, error) {
	content, err := io.ReadAll(io.LimitReader(r, int64(len(identityFormat.Header())+StockIdentitySize+1)))
	if err != nil {
		return nil, err
	}
	stock := bytes.TrimPrefix(content, identityFormat.Header())
	if len(stock) > StockIdentitySize {
		return nil, fmt.Errorf("identity is over %d bytes long", StockIdentitySize)
	}
	return ParseStockIdentity(stock, minBits)
}

// LoadIdentity reads and checks an identity file. Only a missing file gives fs.ErrNotExist.
func LoadIdentity(path string, minBits uint8) (*Identity, error) {
	stock, err := identityFormat.Read(path, StockIdentitySize)
	if err != nil {
		return nil, err
	}
	i, err := ParseStockIdentity(stock, minBits)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return i, nil
}

// Save writes a new identity file. It never replaces one, which may stand for
// hours of work and for everything stored under its id.
func (i *Identity) Save(path string) error { return identityFormat.Create(path, i.Stock()) }
