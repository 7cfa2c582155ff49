// Package message reads and writes HTTP messages. It is strict about where a
// message ends, and leaves what a request's target means to the upstream.
package message

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Error is a fault in a message, with the status that answers it in a request.
type Error struct {
	Status int
	Cause  string
}

func (e *Error) Error() string { return e.Cause }

// ErrLongHead marks a head, or trailers, past the reader's limit.
var ErrLongHead = &Error{http.StatusRequestHeaderFieldsTooLarge, "the headers are too long"}

func malformed(cause string) error { return &Error{http.StatusBadRequest, cause} }

// lines reads lines until they have used up a budget of bytes.
type lines struct {
	in   *bufio.Reader
	left int
	// strict refuses a line that ends in LF alone.
	strict bool
}

// raw returns a line with its end.
func (l *lines) raw() (string, error) {
	var line strings.Builder
	for {
		piece, err := l.in.ReadSlice('\n')
		if l.left -= len(piece); l.left < 0 {
			return "", ErrLongHead
		}
		line.Write(piece)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line.String(), unexpected(err)
		}
	}
}

// next returns a line without its end.
func (l *lines) next() (string, error) {
	line, err := l.raw()
	if err == nil && l.strict && !strings.HasSuffix(line, "\r\n") {
		return "", malformed("a line ends in LF alone")
	}
	return strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), err
}

// fields adds header lines to header, up to the empty one.
func (l *lines) fields(header http.Header) error {
	var last []string
	for {
		line, err := l.next()
		switch {
		case err != nil || line == "":
			return err
		case !httpguts.ValidHeaderFieldValue(line):
			return malformed("a header holds a control character")
		case last != nil && (line[0] == ' ' || line[0] == '\t'):
			// Joining copies the value, so that counts against the limit.
			value := &last[len(last)-1]
			l.left -= len(*value)
			*value = trim(*value + " " + trim(line))
			continue
		}
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) {
			return malformed("a header's name is not valid")
		}
		name = http.CanonicalHeaderKey(name)
		last = append(header[name], trim(value)) //nolint:gocritic // It is stored on the next line.
		header[name] = last
	}
}

func trim(text string) string { return strings.Trim(text, " \t") }

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// HopByHop reports whether a header, named in canonical form, always describes one connection only.
func HopByHop(name string) bool {
	switch name {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Transfer-Encoding", "Upgrade":
		return true
	}
	return false
}

// WriteField writes one header line for each value. Errors stay in out until its Flush.
func WriteField(out *bufio.Writer, name string, values ...string) {
	for _, value := range values {
		if httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value) {
			_, _ = out.Write(append(append(append(append(out.AvailableBuffer(), name...), ": "...), value...), "\r\n"...))
		}
	}
}

// WriteFields writes a header and the empty line after it.
func WriteFields(out *bufio.Writer, header http.Header) {
	for name, values := range header {
		WriteField(out, name, values...)
	}
	_, _ = out.WriteString("\r\n")
}

// WriteStatus writes the first line of a response.
func WriteStatus(out *bufio.Writer, status int) {
	fmt.Fprintf(out, "HTTP/1.1 %03d %s\r\n", status, http.StatusText(status))
}
