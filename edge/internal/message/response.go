package message

import (
	"bufio"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// ReadResponse reads the head of an HTTP/1 response to method, of at most limit bytes. Its body reads on from in.
func ReadResponse(in *bufio.Reader, method string, limit int) (*http.Response, error) {
	l := lines{in: in, left: limit}
	line, err := l.next()
	if err != nil {
		return nil, err
	}
	proto, rest, _ := strings.Cut(line, " ")
	digits, _, _ := strings.Cut(trim(rest), " ")
	major, minor, _ := http.ParseHTTPVersion(proto)
	status, _ := strconv.Atoi(digits)
	if major != 1 || len(digits) != 3 || status < http.StatusContinue {
		return nil, malformed("the answer does not begin as HTTP/1 does")
	}
	r := &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody}
	if err := l.fields(r.Header); err != nil {
		return nil, err
	}
	if r.ContentLength, err = declaredLength(r.Header); err != nil {
		return nil, err
	}
	isChunked, err := takeChunked(r.Header)
	if err != nil {
		return nil, err
	}
	if r.Close = closes(minor, r.Header); isChunked && r.ContentLength >= 0 {
		// The chunks decide, and nothing after them can be trusted.
		delete(r.Header, "Content-Length")
		r.ContentLength, r.Close = -1, true
	}
	switch {
	case !HasBody(method, status) || r.ContentLength == 0:
	case isChunked:
		r.Trailer = http.Header{}
		r.Body = &chunked{in: in, trailer: r.Trailer}
	case r.ContentLength > 0:
		r.Body = &sized{in, r.ContentLength}
	default:
		r.Body, r.Close = io.NopCloser(in), true
	}
	return r, nil
}

// HasBody reports whether a response of this status, to this method, can have a body.
func HasBody(method string, status int) bool {
	return method != http.MethodHead && status >= http.StatusOK && status != http.StatusNoContent && status != http.StatusNotModified
}
