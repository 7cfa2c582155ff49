package diskfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
)

// Format is a kind of private file, with mode 0600, whose first line gives its name and version.
type Format struct {
	Name    string
	Version uint64
}

func (f Format) prefix() []byte { return []byte("hv-edge " + f.Name + " ") }

// Header returns the file's first line.
func (f Format) Header() []byte { return fmt.Appendf(f.prefix(), "%d\n", f.Version) }

// Read returns what follows the header, which may be up to limit bytes.
func (f Format) Read(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, int64(len(f.Header())+limit+1)))
	if err != nil {
		return nil, err
	}
	body, err := f.body(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(body) > limit {
		return nil, fmt.Errorf("%s: %w: over %d bytes long", path, ErrDamaged, limit)
	}
	return body, nil
}

func (f Format) body(content []byte) ([]byte, error) {
	if body, ok := bytes.CutPrefix(content, f.Header()); ok {
		return body, nil
	}
	line, _, _ := bytes.Cut(content, []byte("\n"))
	if digits, ok := bytes.CutPrefix(line, f.prefix()); ok {
		if version, err := strconv.ParseUint(string(digits), 10, 32); err == nil && version > f.Version {
			return nil, fmt.Errorf("written by a newer hv-edge: format %d, and this one reads %d", version, f.Version)
		}
	}
	return nil, fmt.Errorf("%w, or not an hv-edge %s file", ErrDamaged, f.Name)
}

// Create writes a new file, and fails with fs.ErrExist if there is one.
func (f Format) Create(path string, body []byte) error {
	return write(path, bytes.NewReader(append(f.Header(), body...)), 0o600, os.Link)
}

// Replace writes the file whether or not there is one.
func (f Format) Replace(path string, body []byte) error {
	return Replace(path, append(f.Header(), body...), 0o600)
}
