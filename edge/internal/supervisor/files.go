package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
)

// givenFiles are those outside its sandbox that a worker may have read for it.
type givenFiles struct {
	mu sync.Mutex
	// last keeps what could be read at start-up, before root gave up its access to other users' files.
	last map[string]fileCopy
}

type fileCopy struct {
	info    fs.FileInfo
	content []byte
}

func (s *Supervisor) readFile(name string) ([]byte, error) {
	g := &s.files
	g.mu.Lock()
	defer g.mu.Unlock()
	if name == "" {
		return certs.SelfSigned(filepath.Join(s.StateDir, "self-signed.pem"), time.Now(), namedAddrs(s.Listen))
	}
	if !s.permits.Load().files[name] {
		return nil, fmt.Errorf("%.200q is no file of a certificate's", name)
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

// openAccessLog does not wait for the reader of a pipe.
func (s *Supervisor) openAccessLog(ipc.None) (ipc.Attached, error) {
	path := s.permits.Load().settings.AccessLog.Path
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_APPEND|unix.O_CREAT|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0o640)
	if err != nil {
		return ipc.Attached{}, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return ipc.Attached{FDs: ipc.FDs{fd}}, nil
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
