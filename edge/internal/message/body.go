package message

import (
	"bufio"
	"io"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const (
	longestChunkLine = 256
	longestTrailers  = 16 << 10
)

// declaredLength returns Content-Length, or -1 without one. Repeats must agree, and are removed.
func declaredLength(header *Header) (int64, error) {
	first, found := header.Lookup("Content-Length")
	if !found {
		return -1, nil
	}
	length, err := strconv.ParseUint(first, 10, 63)
	count := 0
	for other := range header.Values("Content-Length") {
		if count++; err != nil || other != first {
			return 0, malformed("Content-Length is not one number")
		}
	}
	if count > 1 {
		header.Set("Content-Length", first)
	}
	return int64(length), nil
}

// takeChunked removes Transfer-Encoding, and reports whether it was there.
func takeChunked(header *Header) (bool, error) {
	count, last := 0, ""
	for value := range header.Values("Transfer-Encoding") {
		count, last = count+1, value
	}
	switch {
	case count == 0:
		return false, nil
	case count == 1 && len(last) == len("chunked") && strings.EqualFold(last, "chunked"):
		header.Delete("Transfer-Encoding")
		return true, nil
	case !strings.HasSuffix(strings.ToLower(last), "chunked"):
		return false, malformed("Transfer-Encoding does not end in chunked")
	}
	return false, &Error{http.StatusNotImplemented, "the only Transfer-Encoding understood is chunked"}
}

// sized is a body of known length. Its last bytes come with io.EOF.
type sized struct {
	in   io.Reader
	left int64
}

func (b *sized) Read(p []byte) (int, error) {
	if b.left == 0 {
		return 0, io.EOF
	}
	n, err := b.in.Read(p[:min(int64(len(p)), b.left)])
	if b.left -= int64(n); b.left == 0 {
		return n, io.EOF
	}
	return n, unexpected(err)
}

// chunked is a body in chunks. It passes on what has come without waiting for a chunk's end.
type chunked struct {
	in      *bufio.Reader
	trailer *Header
	left    int64
	begun   bool
	err     error
}

func (b *chunked) Read(p []byte) (n int, _ error) {
	if b.err == nil && b.left == 0 {
		b.err = b.nextChunk()
	}
	if b.err == nil {
		n, b.err = b.in.Read(p[:min(int64(len(p)), b.left)])
		b.left, b.err = b.left-int64(n), unexpected(b.err)
	}
	return n, b.err
}

// nextChunk insists on CRLF: servers disagree on what a lone LF means here.
func (b *chunked) nextChunk() error {
	l := lines{in: b.in, left: longestChunkLine, strict: true}
	if b.begun {
		if end, err := l.next(); err != nil {
			return err
		} else if end != "" {
			return malformed("a chunk is longer than it says")
		}
	}
	line, err := l.next()
	if err != nil {
		return err
	}
	digits, _, _ := strings.Cut(line, ";")
	size, err := strconv.ParseUint(strings.TrimRight(digits, " \t"), 16, 63)
	if err != nil || !httpguts.ValidHeaderFieldValue(line) {
		return malformed("a chunk's size is not valid")
	}
	if b.begun, b.left = true, int64(size); size > 0 {
		return nil
	}
	l.left = longestTrailers
	if err := l.fields(b.trailer); err != nil {
		return err
	}
	return io.EOF
}
