package message

import (
	"bufio"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// Response is an upstream's answer.
type Response struct {
	Status int
	// Trailer is filled in when Body returns io.EOF.
	Header, Trailer Header
	// ContentLength is -1 if it was not declared.
	ContentLength int64
	Body          io.Reader
	// Close means that the connection can carry no further request.
	Close bool
	sized sized
}

// Read replaces the response with the next HTTP/1 head, of at most limit bytes, in answer to method. Its body reads on from in.
func (r *Response) Read(in *bufio.Reader, method string, limit int) error {
	*r = Response{Header: r.Header[:0], Body: http.NoBody}
	if _, err := in.Peek(1); err != nil {
		return unexpected(err)
	}
	l := lines{in: in, left: limit}
	l.takeHead()
	line, err := l.next()
	if err != nil {
		return err
	}
	proto, rest, _ := strings.Cut(line, " ")
	digits, _, _ := strings.Cut(trim(rest), " ")
	major, minor, _ := http.ParseHTTPVersion(proto)
	if r.Status, _ = strconv.Atoi(digits); major != 1 || len(digits) != 3 || r.Status < http.StatusContinue {
		return malformed("the answer does not begin as HTTP/1 does")
	}
	if err := l.fields(&r.Header); err != nil {
		return err
	}
	if r.ContentLength, err = declaredLength(&r.Header); err != nil {
		return err
	}
	isChunked, err := takeChunked(&r.Header)
	if err != nil {
		return err
	}
	if r.Close = closes(minor, r.Header); isChunked && r.ContentLength >= 0 {
		// The chunks decide, and nothing after them can be trusted.
		r.Header.Delete("Content-Length")
		r.ContentLength, r.Close = -1, true
	}
	switch {
	case !HasBody(method, r.Status) || r.ContentLength == 0:
	case isChunked:
		r.Body = &chunked{in: in, trailer: &r.Trailer}
	case r.ContentLength > 0:
		r.sized, r.Body = sized{in, r.ContentLength}, &r.sized
	default:
		r.Body, r.Close = in, true
	}
	return nil
}

// HasBody reports whether a response of this status, to this method, can have a body.
func HasBody(method string, status int) bool {
	return method != http.MethodHead && status >= http.StatusOK && status != http.StatusNoContent && status != http.StatusNotModified
}
