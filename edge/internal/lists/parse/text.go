package parse

import (
	"archive/zip"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hv-edge/hv-edge/edge/control"
)

// unpack gives the contents of a gzip, bzip2 or zip file, and any other data as it is.
func unpack(data []byte) ([]byte, error) {
	if r, err := openPacked(data); r == nil && err == nil {
		return data, nil
	}
	copyTo := func(w io.Writer) (int64, error) {
		r, err := openPacked(data)
		if err != nil {
			return 0, err
		}
		return io.Copy(w, io.LimitReader(r, control.MaxListBytes+1))
	}
	// Measuring first refuses a huge one without holding any of it.
	size, err := copyTo(io.Discard)
	if err != nil {
		return nil, fmt.Errorf("cannot unpack it: %w", err)
	}
	if size > control.MaxListBytes {
		return nil, fmt.Errorf("larger than %d MiB once unpacked", control.MaxListBytes>>20)
	}
	unpacked := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, err = copyTo(unpacked)
	return unpacked.Bytes(), err
}

// openPacked returns nil for data that is not packed.
func openPacked(data []byte) (io.Reader, error) {
	switch {
	case bytes.HasPrefix(data, []byte("\x1f\x8b")):
		return gzip.NewReader(bytes.NewReader(data))
	case bytes.HasPrefix(data, []byte("BZh")):
		return bzip2.NewReader(bytes.NewReader(data)), nil
	case bytes.HasPrefix(data, []byte("PK\x03\x04")):
		return openOnlyFile(data)
	}
	return nil, nil
}

func openOnlyFile(data []byte) (io.Reader, error) {
	// The reader keeps several times the size of each file's header.
	const mostHeaders = 1000
	if bytes.Count(data, []byte("PK\x01\x02")) > mostHeaders {
		return nil, fmt.Errorf("the archive holds over %d files, and a list is one", mostHeaders)
	}
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	files := slices.DeleteFunc(archive.File, func(f *zip.File) bool {
		return f.FileInfo().IsDir() || strings.HasPrefix(f.Name, "__MACOSX/")
	})
	if len(files) != 1 {
		return nil, fmt.Errorf("the archive holds %d files, and a list is one", len(files))
	}
	return files[0].Open()
}

// normalise gives UTF-8 with its ASCII in lower case, and plain spaces and line ends. Most lists need only the one copy.
func normalise(data []byte) (_ string, err error) {
	if len(data) > 0 && data[0] >= utf8.RuneSelf {
		if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
			return "", err
		}
	}
	if !slices.ContainsFunc(data, func(c byte) bool { return c-'A' <= 'Z'-'A' || c == '\r' || c >= utf8.RuneSelf }) {
		return string(data), nil
	}
	var text strings.Builder
	text.Grow(len(data))
	for i := 0; i < len(data); i++ {
		c := data[i]
		switch {
		case 'A' <= c && c <= 'Z':
			c += 'a' - 'A'
		case c == '\r':
			if c = '\n'; bytes.HasPrefix(data[i:], []byte("\r\n")) {
				i++
			}
		case c >= utf8.RuneSelf && bytes.HasPrefix(data[i:], []byte("\u00a0")):
			c = ' '
			i++
		}
		text.WriteByte(c)
	}
	return text.String(), nil
}
