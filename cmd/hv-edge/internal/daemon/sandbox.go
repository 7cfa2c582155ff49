package daemon

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hv-edge/hv-edge/edge"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
)

// resolverFiles are named one by one, since the rest of /etc holds secrets.
var resolverFiles = []string{"/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"}

func workerDirs(stateDir string, c *config.Config) []string {
	dirs := []string{filepath.Join(stateDir, "acme")}
	if c.RunsNode() {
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
	return capabilities.Sandbox{Read: append(read, needsOf(c).geoFiles...), Write: workerDirs(stateDir, c), Network: true, UnixSockets: needsOf(c).unixSockets}
}

// needs are the parts of the sandbox that a reload can change.
type needs struct {
	geoFiles    []string
	unixSockets bool
}

func needsOf(c *config.Config) (n needs) {
	if slices.ContainsFunc(c.Edge.Rules, func(r edge.Rule) bool { return r.NeedsPlace() }) {
		n.geoFiles = c.Edge.History.GeoFiles
	}
	n.unixSockets = c.Upstream.URL != nil && c.Upstream.URL.Scheme == "unix" ||
		slices.ContainsFunc(c.Edge.Sites, func(s edge.Site) bool { return s.Upstream.URL.Scheme == "unix" })
	return n
}

// grants notices when a worker has lost a path: Landlock ties a rule to a file, and not to its name.
type grants struct {
	mu sync.Mutex
	// granted is nil for a path where nothing was.
	granted map[string]fs.FileInfo
	needs   needs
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
	g.granted, g.needs = map[string]fs.FileInfo{}, needsOf(c)
	for _, path := range slices.Concat(dirs, resolverFiles, g.needs.geoFiles) {
		g.granted[path], _ = os.Stat(path)
	}
	return nil
}

func (g *grants) stale(c *config.Config) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if now := needsOf(c); now.unixSockets != g.needs.unixSockets || !slices.Equal(now.geoFiles, g.needs.geoFiles) {
		return true
	}
	for path, before := range g.granted {
		if now, _ := os.Stat(path); (now == nil) != (before == nil) || now != nil && !os.SameFile(now, before) {
			return true
		}
	}
	return false
}
