package message

import (
	"bufio"
	"cmp"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// ReadRequest reads the head of an HTTP/1 request, of at most limit bytes. Its body reads on from in.
func ReadRequest(in *bufio.Reader, limit int) (_ *http.Request, err error) {
	l, line := lines{in: in, left: limit}, ""
	// Some clients end a body with a line break that they have not counted.
	for line == "" {
		if line, err = l.next(); err != nil {
			return nil, err
		}
	}
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' })
	if len(words) != 3 {
		return nil, malformed("the first line is not a method, a target and a version")
	}
	r := &http.Request{Method: words[0], RequestURI: words[1], Proto: words[2], Header: http.Header{}, Body: http.NoBody}
	var valid bool
	if r.ProtoMajor, r.ProtoMinor, valid = http.ParseHTTPVersion(r.Proto); !valid {
		return nil, malformed("the first line names no version of HTTP")
	} else if r.ProtoMajor != 1 {
		return nil, &Error{http.StatusHTTPVersionNotSupported, "this connection speaks HTTP/1"}
	}
	if err := l.fields(r.Header); err != nil {
		return nil, err
	}
	if r.Header["Host"] == nil && r.ProtoMinor > 0 && r.Method != http.MethodConnect {
		return nil, malformed("there is no Host header")
	}
	if err := complete(r); err != nil {
		return nil, err
	}
	r.Close = closes(r.ProtoMinor, r.Header)
	switch isChunked, err := takeChunked(r.Header); {
	case err != nil:
		return nil, err
	case isChunked && (r.ContentLength >= 0 || r.ProtoMinor == 0):
		return nil, malformed("Transfer-Encoding comes with Content-Length, or with HTTP/1.0")
	case isChunked:
		r.TransferEncoding, r.Trailer = []string{"chunked"}, http.Header{}
		r.Body = &chunked{in: in, trailer: r.Trailer}
	case r.ContentLength > 0:
		r.Body = &sized{in, r.ContentLength}
	default:
		r.ContentLength = 0
	}
	return r, nil
}

func closes(minor int, header http.Header) bool {
	has := func(token string) bool { return httpguts.HeaderValuesContainsToken(header["Connection"], token) }
	return has("close") || minor == 0 && !has("keep-alive")
}

// complete checks and derives what all versions of HTTP share.
func complete(r *http.Request) (err error) {
	if !httpguts.ValidHeaderFieldName(r.Method) {
		return malformed("the method is not valid")
	}
	if r.URL, err = parseTarget(r.Method, r.RequestURI); err != nil {
		return err
	}
	if r.Host = cmp.Or(r.URL.Host, r.Host, r.Header.Get("Host")); len(r.Header["Host"]) > 1 || !httpguts.ValidHostHeader(r.Host) {
		return malformed("the Host header is repeated or not valid")
	}
	delete(r.Header, "Host")
	r.ContentLength, err = declaredLength(r.Header)
	return err
}

// Field is one entry in a header block of HTTP/2 or HTTP/3.
type Field struct{ Name, Value string }

// FromFields makes a request, without a body, of a header block.
func FromFields(major int, fields []Field) (*http.Request, error) {
	r := &http.Request{Proto: [...]string{2: "HTTP/2.0", 3: "HTTP/3.0"}[major], ProtoMajor: major, Header: make(http.Header, len(fields)), Body: http.NoBody}
	var scheme string
	for ; len(fields) > 0 && strings.HasPrefix(fields[0].Name, ":"); fields = fields[1:] {
		var into *string
		switch fields[0].Name {
		case ":method":
			into = &r.Method
		case ":scheme":
			into = &scheme
		case ":authority":
			into = &r.Host
		case ":path":
			into = &r.RequestURI
		}
		if into == nil || *into != "" {
			return nil, malformed("a pseudo-header is unknown or repeated")
		}
		*into = fields[0].Value
	}
	if r.Method == http.MethodConnect {
		r.RequestURI = r.Host
	} else if scheme == "" || !strings.HasPrefix(r.RequestURI, "/") && r.RequestURI != "*" {
		return nil, malformed("the scheme or the path is missing")
	}
	if err := AddFields(r.Header, fields); err != nil {
		return nil, err
	}
	if cookies := r.Header["Cookie"]; len(cookies) > 1 {
		r.Header["Cookie"] = []string{strings.Join(cookies, "; ")}
	}
	if err := complete(r); err != nil {
		return nil, err
	}
	return r, nil
}

// AddFields adds the ordinary fields of a header block, or of trailers, to header.
func AddFields(header http.Header, fields []Field) error {
	for _, f := range fields {
		name := http.CanonicalHeaderKey(f.Name)
		switch {
		case !httpguts.ValidHeaderFieldName(f.Name) || f.Name != strings.ToLower(f.Name) || !httpguts.ValidHeaderFieldValue(f.Value):
			return malformed("a header is not valid")
		case HopByHop(name), name == "Te" && f.Value != "trailers":
			return malformed("a header belongs to HTTP/1")
		}
		header[name] = append(header[name], trim(f.Value))
	}
	return nil
}
