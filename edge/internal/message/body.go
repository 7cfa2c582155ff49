package message

import (
	"bufio"
	"fmt"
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

// declaredLength returns Content-Length, or -1 without one. Repeats must agree.
func declaredLength(header http.Header) (int64, error) {
	values := header["Content-Length"]
	if values == nil {
		return -1, nil
	}
	length, err := strconv.ParseUint(values[0], 10, 63)
	for _, other := range values {
		if err != nil || other != values[0] {
			return 0, malformed("Content-Length is not one number")
		}
	}
	header["Content-Length"] = values[:1]
	return int64(length), nil
}

// takeChunked removes Transfer-Encoding, and reports whether it was there.
func takeChunked(header http.Header) (bool, error) {
	values := header["Transfer-Encoding"]
	if delete(header, "Transfer-Encoding"); values != nil && (len(values) > 1 || !strings.EqualFold(values[0], "chunked") || len(values[0]) != len("chunked")) {
		if !strings.HasSuffix(strings.ToLower(values[len(values)-1]), "chunked") {
			return false, malformed("Transfer-Encoding does not end in chunked")
		}
		return false, &Error{http.StatusNotImplemented, "the only Transfer-Encoding understood is chunked"}
	}
	return values != nil, nil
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

func (b *sized) Close() error { return nil }

// chunked is a body in chunks. It passes on what has come without waiting for a chunk's end.
type chunked struct {
	in      *bufio.Reader
	trailer http.Header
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

func (b *chunked) Close() error { return nil }

// WriteChunk writes data as one chunk, unless it is empty.
func WriteChunk(out *bufio.Writer, data []byte) {
	if len(data) > 0 {
		fmt.Fprintf(out, "%x\r\n", len(data))
		_, _ = out.Write(data)
		_, _ = out.WriteString("\r\n")
	}
}

// EndChunks writes the last chunk and the trailers.
func EndChunks(out *bufio.Writer, trailer http.Header) {
	_, _ = out.WriteString("0\r\n")
	WriteFields(out, trailer)
}
