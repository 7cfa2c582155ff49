package daemon

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
)

// resolverFiles are named one by one, since the rest of /etc holds secrets.
var resolverFiles = []string{"/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"}

func runsNode(c *config.Config) bool { return c.Upstream.URL == nil && len(c.Edge.Listen) > 0 }

func workerDirs(stateDir string, c *config.Config) []string {
	dirs := []string{filepath.Join(stateDir, "acme")}
	if runsNode(c) {
		dirs = append(dirs, filepath.Join(stateDir, string(c.Node.Network)))
	}
	return dirs
}

func workerSandbox(stateDir string, c *config.Config) capabilities.Sandbox {
	read := slices.Concat(resolverFiles, filepath.SplitList(os.Getenv("SSL_CERT_DIR")), []string{
		// The authorities that the system trusts, wherever it keeps them.
		os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs", "/etc/pki/ca-trust",
		"/etc/ca-certificates", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates", "/var/lib/ca-certificates",
		// For the metrics.
		"/proc/self", "/proc/stat",
	})
	return capabilities.Sandbox{
		Read: read, Write: workerDirs(stateDir, c), Network: true, UnixSockets: c.Upstream.URL != nil && c.Upstream.URL.Scheme == "unix",
	}
}

// grants notices when a worker has lost a path: Landlock ties a rule to a file, and not to its name.
type grants struct {
	mu sync.Mutex
	// granted is nil for a path where nothing was.
	granted map[string]fs.FileInfo
}

func (g *grants) prepare(stateDir string, c *config.Config) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	dirs := workerDirs(stateDir, c)
	for _, dir := range dirs {
		// The daemon must start even on a full disk.
		if err := os.MkdirAll(dir, 0o700); err != nil && !errors.Is(err, unix.ENOSPC) {
			return err
		}
	}
	g.granted = map[string]fs.FileInfo{}
	for _, path := range slices.Concat(dirs, resolverFiles) {
		g.granted[path], _ = os.Stat(path)
	}
	return nil
}

func (g *grants) stale() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for path, before := range g.granted {
		if now, _ := os.Stat(path); (now == nil) != (before == nil) || now != nil && !os.SameFile(now, before) {
			return true
		}
	}
	return false
}
