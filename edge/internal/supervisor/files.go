package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

// givenFiles are those outside its sandbox that a worker may have read for it.
type givenFiles struct {
	mu      sync.Mutex
	configs []certs.Config
	// last keeps what could be read at start-up, before root gave up its access to other users' files.
	last map[string]fileCopy
}

type fileCopy struct {
	info    fs.FileInfo
	content []byte
}

func (g *givenFiles) permit(configs ...certs.Config) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.configs = configs; g.last == nil {
		g.last = map[string]fileCopy{}
	}
}

func (g *givenFiles) ordersCertificate() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(g.configs, func(c certs.Config) bool { return len(c.ACME.For) > 0 })
}

func (s *Supervisor) readFile(name string) ([]byte, error) {
	g := &s.files
	g.mu.Lock()
	defer g.mu.Unlock()
	if name == "" {
		return certs.SelfSigned(filepath.Join(s.StateDir, "self-signed.pem"), time.Now(), namedAddrs(s.Listen))
	}
	if !slices.ContainsFunc(g.configs, func(c certs.Config) bool { return name == c.CertFile || name == c.KeyFile || name == c.ACME.CAFile }) {
		return nil, fmt.Errorf("%.200q is no file of the certificate's", name)
	}
	info, _ := os.Stat(name) // Reading fails in the same way.
	content, err := os.ReadFile(name)
	if last, has := g.last[name]; has && errors.Is(err, fs.ErrPermission) && (info == nil || os.SameFile(info, last.info) && info.ModTime().Equal(last.info.ModTime())) {
		return last.content, nil
	}
	if err == nil && info != nil {
		g.last[name] = fileCopy{info, content}
	}
	return content, err
}

// namedAddrs lists what a self-signed certificate should name.
func namedAddrs(listeners []netip.AddrPort) []netip.Addr {
	named := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	for _, listen := range listeners {
		if addr := cidr.Canonical(listen.Addr()); !addr.IsUnspecified() {
			named = append(named, addr)
		}
	}
	return named
}
