package web

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"

	"github.com/quic-go/quic-go"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

const (
	resetKeyFile   = "quic-reset.key"
	resetKeyFormat = "hv-edge quic reset key 1\n"
)

// resetKey returns the secret with which a restarted server tells QUIC clients that
// their connections are gone. Without it they wait for their idle timeout.
func (s *Server) resetKey() *quic.StatelessResetKey {
	key, path := new(quic.StatelessResetKey), filepath.Join(s.StateDir, resetKeyFile)
	stored, _ := os.ReadFile(path) // Any new key will do in place of one that is lost.
	if secret, ok := bytes.CutPrefix(stored, []byte(resetKeyFormat)); ok && len(secret) == len(key) {
		return (*quic.StatelessResetKey)(secret)
	}
	_, _ = rand.Read(key[:]) // It never fails.
	if err := diskfile.Replace(path, append([]byte(resetKeyFormat), key[:]...), 0o600); err != nil {
		s.Logger.Warn("QUIC clients will be slow to notice a restart", "error", err)
	}
	return key
}
