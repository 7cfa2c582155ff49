package lists

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"syscall"

	"github.com/hv-edge/hv-edge/edge/control"
)

var (
	errTooLarge  = fmt.Errorf("larger than %d MiB", control.MaxListBytes>>20)
	errUnchanged = errors.New("not modified")
)

// stamp is a file's identity, size and time of change, or a URL's validators.
type stamp struct {
	File         string `json:"file,omitzero"`
	ETag         string `json:"etag,omitzero"`
	LastModified string `json:"last_modified,omitzero"`
}

// ReadAll reads a list whose size is known, or negative. It refuses a large one before reading any.
func ReadAll(r io.Reader, size int64) ([]byte, error) {
	if size > control.MaxListBytes {
		return nil, errTooLarge
	}
	data := bytes.NewBuffer(make([]byte, 0, max(size, 0)+bytes.MinRead))
	if _, err := data.ReadFrom(io.LimitReader(r, control.MaxListBytes+1)); err != nil {
		return nil, fmt.Errorf("cut short after %d bytes: %w", data.Len(), err)
	}
	if data.Len() > control.MaxListBytes {
		return nil, errTooLarge
	}
	return data.Bytes(), nil
}

func stampOf(info fs.FileInfo) stamp {
	// The inode's time of change also moves when a mode is put right, or an old date is kept.
	sys := info.Sys().(*syscall.Stat_t)
	return stamp{File: fmt.Sprint(sys.Ino, info.Size(), sys.Ctim.Nano())}
}

func statFile(path string) (stamp, error) {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{}, err
	}
	return stampOf(info), nil
}

func readFile(path string) (data []byte, version stamp, err error) {
	// Opening a pipe must not wait for its writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, version, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, version, err
	}
	if !info.Mode().IsRegular() {
		return nil, version, fmt.Errorf("%s: not a regular file", path)
	}
	if data, err = ReadAll(file, info.Size()); err != nil {
		return nil, version, fmt.Errorf("%s: %w", path, err)
	}
	if after, err := file.Stat(); err != nil || stampOf(after) != stampOf(info) {
		return nil, version, fmt.Errorf("%s: it changed while it was being read", path)
	}
	return data, stampOf(info), nil
}

// CheckURL reports whether a list can be fetched from there.
func CheckURL(text string) error {
	if u, err := url.Parse(text); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("a list's URL must look like https://HOST/PATH")
	}
	return nil
}

// Redact leaves out a URL's user, password and query.
func Redact(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return "a malformed URL"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}
