package supervisor

import (
	"crypto/rand"
	"path/filepath"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

var resetKeyFormat = diskfile.Format{Name: "quic reset key", Version: 1}

// loadResetKey returns the secret with which a worker ends the QUIC connections of those before it.
// It returns a key even if that cannot be stored.
func loadResetKey(stateDir string) (key [32]byte, err error) {
	path := filepath.Join(stateDir, "quic-reset.key")
	// Any new key will do in place of one that is lost.
	if stored, _ := resetKeyFormat.Read(path, len(key)); len(stored) == len(key) {
		return [32]byte(stored), nil
	}
	_, _ = rand.Read(key[:]) // It never fails.
	return key, resetKeyFormat.Replace(path, key[:])
}
