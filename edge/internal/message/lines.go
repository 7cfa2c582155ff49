// Package message reads and writes HTTP messages. It is strict about where a
// message ends, and leaves what a request's target means to the upstream.
package message

import (
	"bufio"
	"bytes"
	"errors"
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
	// taken is whole lines that have left in, and are still to be read.
	taken string
}

// takeHead copies a head that has come whole in one piece, of which every name and value is then a part.
// It must be a copy, since evidence and logs keep such parts.
func (l *lines) takeHead() {
	buffered, _ := l.in.Peek(l.in.Buffered()) // It is in the buffer.
	for end := 0; ; {
		length := bytes.IndexByte(buffered[end:], '\n')
		if length < 0 {
			return
		}
		if end += length + 1; length == 0 || length == 1 && buffered[end-2] == '\r' {
			l.taken = string(buffered[:end])
			_, _ = l.in.Discard(end) // It is in the buffer.
			return
		}
	}
}

// raw returns a line without its LF.
func (l *lines) raw() (line string, _ error) {
	if end := strings.IndexByte(l.taken, '\n'); end >= 0 {
		if line, l.taken, l.left = l.taken[:end], l.taken[end+1:], l.left-end-1; l.left < 0 {
			return "", ErrLongHead
		}
		return line, nil
	}
	var pieces strings.Builder
	for {
		piece, err := l.in.ReadSlice('\n')
		if l.left -= len(piece); l.left < 0 {
			return "", ErrLongHead
		}
		pieces.Write(piece)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return strings.TrimSuffix(pieces.String(), "\n"), unexpected(err)
		}
	}
}

// next returns a line without its end.
func (l *lines) next() (string, error) {
	line, err := l.raw()
	line, hadCR := strings.CutSuffix(line, "\r")
	if err == nil && l.strict && !hadCR {
		return "", malformed("a line ends in LF alone")
	}
	return line, err
}

// fields adds header lines to an empty header, up to the empty one.
func (l *lines) fields(header *Header) error {
	for {
		line, err := l.next()
		switch {
		case err != nil || line == "":
			return err
		case !httpguts.ValidHeaderFieldValue(line):
			return malformed("a header holds a control character")
		case len(*header) > 0 && isBlank(line[0]):
			// Joining copies the value, so that counts against the limit.
			value := &(*header)[len(*header)-1].Value
			l.left -= len(*value)
			*value = trim(*value + " " + trim(line))
			continue
		}
		colon := strings.IndexByte(line, ':')
		if colon < 0 || !httpguts.ValidHeaderFieldName(line[:colon]) {
			return malformed("a header's name is not valid")
		}
		header.Add(line[:colon], trim(line[colon+1:]))
	}
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

// trim is strings.Trim without building a set for each call.
func trim(text string) string {
	for text != "" && isBlank(text[0]) {
		text = text[1:]
	}
	for text != "" && isBlank(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
