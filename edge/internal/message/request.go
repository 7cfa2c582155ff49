package message

import (
	"bufio"
	"cmp"
	"io"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Request is a request in any version of HTTP.
type Request struct {
	Method string
	// RequestURI is the target as it came. Target is only its path and query.
	RequestURI, Target string
	Host               string
	Major, Minor       int
	// Header lacks Host and Transfer-Encoding. Trailer is filled in when Body returns io.EOF.
	Header, Trailer Header
	// ContentLength is -1 if it is not known. Body is nil if it is zero.
	ContentLength int64
	Body          io.Reader
	// Close means that the client will send no further request.
	Close bool

	// The server sets these. Plain means that the client used no TLS.
	RemoteAddr string
	Plain      bool
}

// Protocol names the request's version.
func (r *Request) Protocol() string {
	if r.Major == 1 && r.Minor == 0 {
		return "HTTP/1.0"
	}
	return [...]string{1: "HTTP/1.1", 2: "HTTP/2.0", 3: "HTTP/3.0"}[r.Major]
}

// TakesInterim reports whether the client understands responses such as 100.
func (r *Request) TakesInterim() bool { return r.Major > 1 || r.Minor > 0 }

// Read fills in an empty request from an HTTP/1 head of at most limit bytes. Its body reads on from in.
func (r *Request) Read(in *bufio.Reader, limit int) (err error) {
	l, line := lines{in: in, left: limit}, ""
	// Some clients end a body with a line break that they have not counted.
	for l.takeHead(); line == ""; {
		if line, err = l.next(); err != nil {
			return err
		}
	}
	var version string
	r.Method, line = cutWord(line)
	r.RequestURI, line = cutWord(line)
	if version, line = cutWord(line); version == "" || strings.TrimLeft(line, " ") != "" {
		return malformed("the first line is not a method, a target and a version")
	}
	var valid bool
	if r.Major, r.Minor, valid = http.ParseHTTPVersion(version); !valid {
		return malformed("the first line names no version of HTTP")
	} else if r.Major != 1 {
		return &Error{http.StatusHTTPVersionNotSupported, "this connection speaks HTTP/1"}
	}
	if err := l.fields(&r.Header); err != nil {
		return err
	}
	if r.Minor > 0 && r.Method != http.MethodConnect && !r.Header.Has("Host") {
		return malformed("there is no Host header")
	}
	if err := r.complete(); err != nil {
		return err
	}
	r.Close = closes(r.Minor, r.Header)
	switch isChunked, err := takeChunked(&r.Header); {
	case err != nil:
		return err
	case isChunked && (r.ContentLength >= 0 || r.Minor == 0):
		return malformed("Transfer-Encoding comes with Content-Length, or with HTTP/1.0")
	case isChunked:
		r.Body = &chunked{in: in, trailer: &r.Trailer}
	case r.ContentLength > 0:
		r.Body = &sized{in, r.ContentLength}
	default:
		r.ContentLength = 0
	}
	return nil
}

func cutWord(text string) (word, rest string) {
	word, rest, _ = strings.Cut(strings.TrimLeft(text, " "), " ")
	return word, rest
}

func closes(minor int, header Header) bool {
	return header.HasToken("Connection", "close") || minor == 0 && !header.HasToken("Connection", "keep-alive")
}

// complete checks and derives what all versions of HTTP share.
func (r *Request) complete() (err error) {
	if !httpguts.ValidHeaderFieldName(r.Method) {
		return malformed("the method is not valid")
	}
	var host string
	if host, r.Target, err = splitTarget(r.Method, r.RequestURI); err != nil {
		return err
	}
	r.Host = cmp.Or(host, r.Host)
	if at := slices.IndexFunc(r.Header, func(f Field) bool { return f.Is("Host") }); at >= 0 {
		r.Host = cmp.Or(r.Host, r.Header[at].Value)
		r.Header = slices.Delete(r.Header, at, at+1)
	}
	if r.Header.Has("Host") || !httpguts.ValidHostHeader(r.Host) {
		return malformed("the Host header is repeated or not valid")
	}
	r.ContentLength, err = declaredLength(&r.Header)
	return err
}

// ReadFields fills in an empty request, but for its body, from a header block of HTTP/2 or HTTP/3.
func (r *Request) ReadFields(major int, fields []Field) error {
	var scheme string
	for r.Major = major; len(fields) > 0 && strings.HasPrefix(fields[0].Name, ":"); fields = fields[1:] {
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
			return malformed("a pseudo-header is unknown or repeated")
		}
		*into = fields[0].Value
	}
	if r.Method == http.MethodConnect {
		r.RequestURI = r.Host
	} else if scheme == "" || !strings.HasPrefix(r.RequestURI, "/") && r.RequestURI != "*" {
		return malformed("the scheme or the path is missing")
	}
	if err := r.Header.AddBlock(fields); err != nil {
		return err
	}
	if cookies := slices.AppendSeq(make([]string, 0, 8), r.Header.Values("Cookie")); len(cookies) > 1 {
		r.Header.Set("Cookie", strings.Join(cookies, "; "))
	}
	return r.complete()
}

// AddBlock checks and adds the ordinary fields of a header block, or of trailers.
func (h *Header) AddBlock(fields []Field) error {
	for _, f := range fields {
		switch {
		case !httpguts.ValidHeaderFieldName(f.Name) || f.Name != strings.ToLower(f.Name) || !httpguts.ValidHeaderFieldValue(f.Value):
			return malformed("a header is not valid")
		case f.HopByHop(), f.Name == "te" && f.Value != "trailers":
			return malformed("a header belongs to HTTP/1")
		}
		h.Add(f.Name, trim(f.Value))
	}
	return nil
}
