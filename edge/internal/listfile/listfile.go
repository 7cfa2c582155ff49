// Package listfile reads a file of addresses and prefixes, and follows its changes.
package listfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hv-edge/hv-edge/edge/internal/address"
)

const (
	maxFileBytes = 64 << 20
	maxLineBytes = 64 << 10
)

// Parse reads one address or prefix per line. A # or ; starts a comment.
func Parse(r io.Reader, maxEntries int) ([]netip.Prefix, error) {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLineBytes)
	var prefixes []netip.Prefix
	number := 1
	for ; lines.Scan(); number++ {
		text := lines.Text()
		if i := strings.IndexAny(text, "#;"); i >= 0 {
			text = text[:i]
		}
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		prefix, err := address.ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		if len(prefixes) == maxEntries {
			return nil, fmt.Errorf("line %d: more than %d entries (host.list_entries)", number, maxEntries)
		}
		prefixes = append(prefixes, prefix)
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("line %d: longer than %d bytes", number, maxLineBytes)
	}
	return prefixes, lines.Err()
}

// File is a list file and its last good contents. It is not safe for concurrent use.
type File struct {
	Path     string
	Prefixes []netip.Prefix
	// Err says why the file as it stands was refused.
	Err error

	maxEntries   int
	read, polled fs.FileInfo
}

// Open reads the file for the first time.
func Open(path string, maxEntries int) (*File, error) {
	f := &File{Path: path, maxEntries: maxEntries}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	return f, f.load(info)
}

// Poll reads the file again if it has changed, and reports whether Prefixes
// was replaced. It waits until two polls agree, so as not to catch a file half written.
func (f *File) Poll() (replaced bool) {
	info, err := os.Stat(f.Path)
	if err != nil {
		f.Err, f.read = err, nil
		return false
	}
	settled := same(info, f.polled)
	if f.polled = info; !settled || same(info, f.read) {
		return false
	}
	f.Err = f.load(info)
	return f.Err == nil
}

func same(a, b fs.FileInfo) bool {
	return b != nil && os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

func (f *File) load(info fs.FileInfo) error {
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s: not a regular file", f.Path)
	}
	if info.Size() > maxFileBytes {
		return fmt.Errorf("%s: larger than %d MiB", f.Path, maxFileBytes>>20)
	}
	file, err := os.Open(f.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	f.read = info
	prefixes, err := Parse(file, f.maxEntries)
	if err != nil {
		return fmt.Errorf("%s: %w", f.Path, err)
	}
	f.Prefixes = prefixes
	return nil
}
