package xdp

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

const linkPinPrefix = "link-"

// pinFolder is where one network namespace keeps its pins.
type pinFolder struct {
	// path is empty if nothing can be pinned, and then whyNot says why.
	path   string
	whyNot error
}

// namespaceCookie names the calling thread's network namespace. Unlike an inode
// number, a cookie is never used again until the next boot, which clears all pins.
func namespaceCookie() (uint64, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("identify the network namespace: %w", err)
	}
	defer unix.Close(socket)
	cookie, err := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err != nil {
		return 0, fmt.Errorf("identify the network namespace: %w", err)
	}
	return cookie, nil
}

func namespaceDir(pinDir string, namespace uint64) string {
	return filepath.Join(pinDir, fmt.Sprintf("netns-%d", namespace))
}

func makePinFolder(pinDir string, namespace uint64) pinFolder {
	if pinDir == "" {
		return pinFolder{whyNot: errors.New("no pin folder is set")}
	}
	if !isOnBPFFS(pinDir) {
		return pinFolder{whyNot: fmt.Errorf("%s is not on a BPF file system", pinDir)}
	}
	path := namespaceDir(pinDir, namespace)
	if err := os.MkdirAll(path, 0o700); err != nil {
		return pinFolder{whyNot: err}
	}
	if err := unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS); err != nil {
		return pinFolder{whyNot: fmt.Errorf("write to %s: %w", path, err)}
	}
	return pinFolder{path: path}
}

// isOnBPFFS judges a path that does not exist yet by its nearest ancestor.
func isOnBPFFS(path string) bool {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		parent := filepath.Dir(path)
		return parent != path && isOnBPFFS(parent)
	}
	return uint32(stat.Type) == unix.BPF_FS_MAGIC
}

// removeIfEmpty also removes the shared parent, once no namespace uses it.
func (p pinFolder) removeIfEmpty() {
	if p.path != "" && unix.Rmdir(p.path) == nil {
		_ = unix.Rmdir(filepath.Dir(p.path)) // refused if it is in use or a mount point
	}
}

func (p pinFolder) linkPath(ifindex int) string {
	return filepath.Join(p.path, linkPinPrefix+strconv.Itoa(ifindex))
}

// links opens the links of an earlier run, by the index of their interface.
func (p pinFolder) links() (map[int]link.Link, error) {
	links := map[int]link.Link{}
	if p.path == "" {
		return links, nil
	}
	entries, err := os.ReadDir(p.path)
	if err != nil {
		return nil, fmt.Errorf("list the pinned links: %w", err)
	}
	for _, entry := range entries {
		number, isLink := strings.CutPrefix(entry.Name(), linkPinPrefix)
		ifindex, err := strconv.Atoi(number)
		if !isLink || err != nil {
			continue
		}
		pinned, err := link.LoadPinnedLink(p.linkPath(ifindex), nil)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("open %s: %w", p.linkPath(ifindex), err), closeAll(links))
		}
		links[ifindex] = pinned
	}
	return links, nil
}

func (p pinFolder) lacks(ifindex int) bool {
	if p.path == "" {
		return false
	}
	_, err := os.Stat(p.linkPath(ifindex))
	return err != nil
}

// pin pins a link unless its pin is in place.
func (p pinFolder) pin(l link.Link, ifindex int) error {
	if !p.lacks(ifindex) {
		return nil
	}
	// Unpin makes the link forget a pin that someone has removed.
	if err := errors.Join(l.Unpin(), os.MkdirAll(p.path, 0o700)); err != nil {
		return err
	}
	return l.Pin(p.linkPath(ifindex))
}

// release takes the program off its interface at once, whoever else holds the link.
func release(l link.Link) error {
	return errors.Join(l.Detach(), l.Unpin(), l.Close())
}

func closeAll(links map[int]link.Link) (err error) {
	for _, l := range links {
		err = errors.Join(err, l.Close())
	}
	clear(links)
	return err
}

// Cleanup detaches the program from the interfaces of the caller's network
// namespace and removes that namespace's pins, whose paths it returns.
func Cleanup(pinDir string) (removed []string, err error) {
	if pinDir == "" || !isOnBPFFS(pinDir) {
		return nil, nil
	}
	namespace, err := namespaceCookie()
	if err != nil {
		return nil, err
	}
	pins := pinFolder{path: namespaceDir(pinDir, namespace)}
	links, err := pins.links()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	// Removing a pin would detach its link too, but only some time later.
	for _, l := range links {
		err = errors.Join(err, l.Detach())
	}
	if err := errors.Join(err, closeAll(links)); err != nil {
		return nil, fmt.Errorf("detach the XDP program: %w", err)
	}
	entries, err := os.ReadDir(pins.path)
	if err != nil {
		return nil, fmt.Errorf("list the XDP pins: %w", err)
	}
	for _, entry := range entries {
		path := filepath.Join(pins.path, entry.Name())
		if err := os.RemoveAll(path); err != nil {
			return removed, fmt.Errorf("remove the XDP pins: %w", err)
		}
		removed = append(removed, path)
	}
	pins.removeIfEmpty()
	return removed, nil
}
