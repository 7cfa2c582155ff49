package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Identity describes a node's identity, and holds nothing secret.
type Identity struct {
	ID        string    `json:"id"`         // hex
	PublicKey string    `json:"public_key"` // Ed25519, hex
	Bits      int       `json:"bits"`       // of work
	Created   time.Time `json:"created"`    // when its search began
}

// IdentityFile is where a node keeps its identity. It may be used while the
// node runs: a node that is mining takes up whatever identity appears there.
// No method replaces an identity.
type IdentityFile struct {
	path string
	bits uint8
}

// IdentityFile returns the file for c's Network and StateDir, which need not exist.
func (c Config) IdentityFile() (IdentityFile, error) {
	c = c.withDefaults()
	if c.StateDir == "" {
		return IdentityFile{}, errors.New("the node needs a state directory")
	}
	rules, err := wire.RulesOf(string(c.Network))
	return IdentityFile{c.identityPath(), rules.IdentityBits}, err
}

// Path returns the file's name.
func (f IdentityFile) Path() string { return f.path }

// Bits returns the work that the network asks of an identity.
func (f IdentityFile) Bits() int { return int(f.bits) }

// Load reads and checks the identity. Only a missing one gives fs.ErrNotExist.
func (f IdentityFile) Load() (Identity, error) {
	return describeIdentity(peer.LoadIdentity(f.path, f.bits))
}

// Mine searches on every core until the file holds an identity, whoever put it
// there. It adds to tries as it goes; each has one chance in 2^Bits.
func (f IdentityFile) Mine(ctx context.Context, tries *atomic.Uint64) (Identity, error) {
	if err := f.prepare(); err != nil {
		return Identity{}, err
	}
	return describeIdentity(peer.ObtainIdentity(ctx, f.path, pow.Searcher{Tries: tries}, f.bits, time.Now()))
}

// Export returns the stock server's 209-byte form, which includes the private key.
func (f IdentityFile) Export() ([]byte, error) {
	own, err := peer.LoadIdentity(f.path, f.bits)
	if err != nil {
		return nil, err
	}
	return own.Stock(), nil
}

// Import checks and stores what Export returned, or a copy of an identity
// file. It fails with fs.ErrExist if another identity is there.
func (f IdentityFile) Import(r io.Reader) (Identity, error) {
	offered, err := peer.ReadIdentity(r, f.bits)
	if err != nil {
		return Identity{}, err
	}
	if err := f.prepare(); err != nil {
		return Identity{}, err
	}
	err = offered.Save(f.path)
	if errors.Is(err, fs.ErrExist) {
		if held, _ := peer.LoadIdentity(f.path, f.bits); held != nil && held.ID == offered.ID {
			err = nil
		}
	}
	return describeIdentity(offered, err)
}

// prepare makes the folder, and finds out now if the work could not be saved.
func (f IdentityFile) prepare() error {
	dir := filepath.Dir(f.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("making the node's folder: %w", err)
	}
	probe, err := os.CreateTemp(dir, ".probe-*")
	if err != nil {
		return fmt.Errorf("cannot write to %s: %w", dir, err)
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

func describeIdentity(own *peer.Identity, err error) (Identity, error) {
	if err != nil {
		return Identity{}, err
	}
	return Identity{
		ID: own.ID.String(), PublicKey: own.Key.String(),
		Bits: int(own.Bits), Created: time.UnixMilli(int64(own.Stamp.Time)).UTC(),
	}, nil
}
