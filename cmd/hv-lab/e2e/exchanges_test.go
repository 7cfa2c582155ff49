package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
)

// exchange is a request, and the response that the upstream will give to it.
type exchange struct {
	// protocol is the client's: HTTP/1.0, HTTP/1.1, HTTP/2 or HTTP/3.
	protocol       string
	method, target string
	status         string
	// interim is sent before the response.
	interim           string
	request, response message
	// oddity names the one unusual thing about it, if any.
	oddity string
}

type message struct {
	// fields and trailers are lines without their endings. Framing is among the fields.
	fields, trailers []string
	body             []byte
	chunked          bool
	// cut is how many bytes at the end are never sent.
	cut int
}

func (m *message) add(fields ...string) { m.fields = append(m.fields, fields...) }

func (m *message) remove(name string) {
	m.fields = slices.DeleteFunc(m.fields, func(field string) bool { return strings.HasPrefix(field, name+":") })
}

func (m *message) setBody(body []byte, chunked bool) {
	m.remove("Content-Length")
	m.remove("Transfer-Encoding")
	if m.body, m.chunked = body, chunked; chunked {
		m.add("Transfer-Encoding: chunked")
	} else {
		m.add(fmt.Sprint("Content-Length: ", len(body)))
	}
}

// wire returns the message as HTTP/1 sends it.
func (m *message) wire(firstLine string, withBody bool) []byte {
	var text bytes.Buffer
	lines := func(lines ...string) {
		for _, line := range lines {
			text.WriteString(line + "\r\n")
		}
	}
	lines(slices.Concat([]string{firstLine}, m.fields, []string{""})...)
	switch {
	case !withBody:
		return text.Bytes()
	case m.chunked:
		for chunk := range slices.Chunk(m.body, 5000) {
			lines(fmt.Sprintf("%x", len(chunk)), string(chunk))
		}
		lines(slices.Concat([]string{"0"}, m.trailers, []string{""})...)
	default:
		text.Write(m.body)
	}
	return text.Bytes()[:text.Len()-m.cut]
}

func (e *exchange) overHTTP1() bool { return strings.HasPrefix(e.protocol, "HTTP/1") }

func (e *exchange) String() string {
	return fmt.Sprintf("%s %.100q %s %.100q, answered %q %.100q", e.method, e.target, e.protocol, e.request.fields, e.status, e.response.fields)
}

var (
	targetPieces = []string{
		"a", "Photo.JPG", "/", "//", "/./", "%2F", "%2f", "/a/%2e%2e%2F", "%20", "%25", "%41", "%C3%A9", "%ff", "é", "+", ";v=1", ":", "@", ",", "=", "&",
		"^", "|", "[1]", "{x}", `"`, "'", "<b>", "`", `\`, "~", "*", "!", "$", "(", ")",
	}
	queryPieces   = append([]string{"?", "%", "%zz", "%00", "a=1&a=2", "/../"}, targetPieces...)
	requestFields = []string{
		"Accept: */*", "Accept-Encoding: gzip, br", "Accept-Language: fr;q=0.9,  en", "Authorization: Basic YTpi", "Cache-Control: no-cache", "Pragma: no-cache",
		"Cookie: a=1; b=\"x y\"", "Content-Type: text/plain;charset=UTF-8", "If-None-Match: W/\"1\", \"2\"", "Origin: null", "Range: bytes=0-9,20-", "Referer: https://example.org/?a=%",
		"Via: 1.1 other", "X-Empty:", "X-List: 1", "X-List: 2", "X-List: 1, 3", "x-lower: a\tb", "X-UPPER: é\xff", "X-Padded:   a  ", "X-Long: " + strings.Repeat("x", 3000),
	}
	responseFields = []string{
		"Cache-Control: private,  max-age=0", "Pragma: no-cache", "Content-Disposition: attachment; filename=\"é.txt\"", "Content-Language: fr", "Content-Security-Policy: default-src 'none'",
		"ETag: W/\"1\"", "Expires: 0", "Last-Modified: Thu, 01 Jan 2015 00:00:00 GMT", "Link: </a>; rel=preload", "Location: ../a%2Fb?c=%", "Set-Cookie: a=1; Path=/", "Set-Cookie: b=\"x y\"",
		"Vary: Accept", "Vary: Cookie", "WWW-Authenticate: Basic realm=\"a\"", "X-Content-Type-Options: nosniff", "X-Empty:", "x-lower: a\tb", "X_Under: 1", "X-UPPER: é\xff", "X-Padded:   a  ",
		"Content-Type: text/plain", "Server: upstream", "Date: Thu, 01 Jan 2015 00:00:00 GMT",
	}
)

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func someOf(random *rand.Rand, choices []string) (some []string) {
	for _, i := range random.Perm(len(choices))[:random.IntN(8)] {
		some = append(some, choices[i])
	}
	return some
}

// newExchange makes the same exchange from the same number. Every second one has an oddity.
func newExchange(number int) *exchange {
	random := rand.New(rand.NewPCG(uint64(number), 0))
	body := func() []byte {
		return append([]byte(oneOf(random, "", "<html>")), noise(byte(number), oneOf(random, 0, 1, 100, 4096, 70_000))...)
	}
	e := &exchange{
		protocol: oneOf(random, "HTTP/1.0", "HTTP/1.1", "HTTP/2", "HTTP/3"),
		method:   oneOf(random, "GET", "GET", "HEAD", "POST", "POST", "PUT", "DELETE", "PATCH", "OPTIONS", "PROPFIND"),
		target:   "/" + strings.Join(someOf(random, targetPieces), "") + oneOf(random, "", "?"+strings.Join(someOf(random, queryPieces), "")),
		status:   oneOf(random, "200 OK", "200 OK", "201 Created", "204 No Content", "302 Found", "304 Not Modified", "401 Unauthorized", "404 Not Found", "500 Internal Server Error", "503 Service Unavailable"),
	}
	var odd *oddity
	if number%2 == 1 {
		odd = &oddities[number/2%len(oddities)]
		e.oddity, e.method, e.status = odd.name, "POST", "200 OK"
		if odd.protocols != nil {
			e.protocol = oneOf(random, odd.protocols...)
		}
	}
	e.request.add("Host: "+albumName, "User-Agent: exchange")
	e.request.add(someOf(random, requestFields)...)
	if strings.HasPrefix(e.method, "P") {
		e.request.setBody(body(), e.protocol != "HTTP/1.0" && random.IntN(2) == 0)
	}
	e.response.add(someOf(random, responseFields)...)
	if e.status[:3] != "204" && e.status[:3] != "304" {
		e.response.setBody(body(), random.IntN(2) == 0)
		if random.IntN(5) == 0 && !e.response.chunked {
			e.response.remove("Content-Length") // The body ends with the connection.
		}
	}
	if odd != nil {
		odd.apply(e)
	}
	return e
}

func (e *exchange) responseHasBody() bool {
	return e.method != http.MethodHead && e.status[:3] != "204" && e.status[:3] != "304"
}

type oddity struct {
	name string
	// protocols are those in which the test's clients can send it. Nil means all.
	protocols []string
	apply     func(*exchange)
}

var (
	onlyHTTP11 = []string{"HTTP/1.1"}
	onlyHTTP1  = []string{"HTTP/1.0", "HTTP/1.1"}
	sinceHTTP1 = []string{"HTTP/1.1", "HTTP/2", "HTTP/3"}
	hello      = []byte("hello")
)

func withTarget(target string) func(*exchange) { return func(e *exchange) { e.target = target } }

func withStatus(status string) func(*exchange) { return func(e *exchange) { e.status = status } }

func withInterim(text string) func(*exchange) { return func(e *exchange) { e.interim = text } }

// inRequest adds fields to a request whose body has five bytes.
func inRequest(chunked bool, fields ...string) func(*exchange) {
	return func(e *exchange) { e.request.setBody(hello, chunked); e.request.add(fields...) }
}

func inResponse(chunked bool, fields ...string) func(*exchange) {
	return func(e *exchange) { e.response.setBody(hello, chunked); e.response.add(fields...) }
}

var oddities = []oddity{
	{"stray percent", nil, withTarget("/50%-off/%")},
	{"encoded NUL", nil, withTarget("/a%00b")},
	{"above the root", nil, withTarget("/../a")},
	{"dot segments", nil, withTarget("/pub/%2e%2e%2Fadmin/^/../b")},
	{"long target", nil, withTarget("/" + strings.Repeat("x", 12_000))},
	{"absolute target", onlyHTTP1, withTarget("https://" + albumName + "/a%2Fb?c")},
	{"space in target", onlyHTTP1, withTarget("/a b")},
	{"control in target", onlyHTTP1, withTarget("/a\x01b")},
	{"relative target", onlyHTTP1, withTarget("a/b")},
	{"TRACE", nil, func(e *exchange) { e.method, e.request = "TRACE", message{fields: e.request.fields[:2]} }},
	{"lower-case method", nil, func(e *exchange) { e.method = "post" }},
	{"GET with a body", nil, func(e *exchange) { e.method = "GET"; e.request.setBody(hello, false) }},
	{"POST without a length", onlyHTTP1, func(e *exchange) { e.request = message{fields: e.request.fields[:2]} }},
	{"no User-Agent", onlyHTTP1, func(e *exchange) { e.request.remove("User-Agent") }},
	{"no Host", onlyHTTP11, func(e *exchange) { e.request.remove("Host") }},
	{"two Hosts", onlyHTTP1, inRequest(false, "Host: other.example")},
	{"Host with a port", nil, func(e *exchange) { e.request.fields[0] = "Host: Album.Example:443" }},
	{"forged client", nil, inRequest(false, "X-Forwarded-For: 192.0.2.66", "X-Real-IP: 192.0.2.66", "Forwarded: for=192.0.2.66", "True-Client-IP: 192.0.2.66", "X-Forwarded-Port: 1")},
	{"underscore", nil, inRequest(false, "X_Under: 1")},
	{"two Cookies", nil, func(e *exchange) { e.request.remove("Cookie"); e.request.add("Cookie: a=1", "Cookie: b=2") }},
	{"request's hop fields", onlyHTTP11, inRequest(false, "Connection: X-Hop", "X-Hop: 1", "Keep-Alive: timeout=5", "Proxy-Connection: keep-alive")},
	{"Proxy-Authorization", nil, inRequest(false, "Proxy-Authorization: Basic YTpi")},
	{"TE", nil, inRequest(false, "TE: trailers")},
	{"h2c", onlyHTTP11, inRequest(false, "Connection: Upgrade", "Upgrade: h2c")},
	{"Expect", onlyHTTP1, inRequest(false, "Expect: 100-continue")},
	{"long request field", nil, inRequest(false, "X-Huge: "+strings.Repeat("x", 16_000))},
	{"request trailers", onlyHTTP11, func(e *exchange) {
		inRequest(true, "Trailer: X-Sum")(e)
		e.request.trailers = []string{"X-Sum: 1", "X-Forwarded-For: 192.0.2.66"}
	}},
	{"request with length and chunks", onlyHTTP11, inRequest(true, "Content-Length: 3")},
	{"request with two lengths", onlyHTTP1, inRequest(false, "Content-Length: 3")},
	{"request with a signed length", onlyHTTP1, func(e *exchange) {
		e.request = message{fields: append(e.request.fields[:2], "Content-Length: +5"), body: hello}
	}},
	{"request with two codings", onlyHTTP11, inRequest(true, "Transfer-Encoding: identity")},
	{"chunks in HTTP/1.0", []string{"HTTP/1.0"}, inRequest(true)},
	{"folded request field", onlyHTTP1, inRequest(false, "X-Folded: a", " b")},
	{"space before a colon", onlyHTTP1, inRequest(false, "X-Spaced : a")},
	{"NUL in a field", onlyHTTP1, inRequest(false, "X-Nul: a\x00b")},
	{"bare CR", onlyHTTP1, inRequest(false, "X-One: a\rX-Two: b")},
	{"bare LF", onlyHTTP1, inRequest(false, "X-One: a\nX-Two: b")},

	{"own reason", nil, withStatus("200 Fine")},
	{"no reason", nil, withStatus("200")},
	{"unknown status", nil, withStatus("599 Unusual")},
	{"bad status", nil, withStatus("2x0 OK")},
	{"early hints", nil, withInterim("HTTP/1.1 103 Early Hints\r\nLink: </a>; rel=preload\r\n\r\n")},
	{"unasked 100", nil, withInterim("HTTP/1.1 100 Continue\r\n\r\n")},
	{"gzip", nil, func(e *exchange) {
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		_, _ = packer.Write(hello)
		packer.Close()
		e.response.setBody(packed.Bytes(), false)
		e.response.add("Content-Encoding: gzip")
	}},
	{"Alt-Svc", nil, inResponse(false, `Alt-Svc: h2=":8443"`)},
	{"verdict", nil, inResponse(false, "Hv-Verdict: paid")},
	{"X-Accel", nil, inResponse(false, "X-Accel-Expires: 0")},
	{"response's hop fields", nil, inResponse(false, "Connection: X-Hop", "X-Hop: 1", "Keep-Alive: timeout=5")},
	{"long response field", nil, inResponse(false, "X-Huge: "+strings.Repeat("x", 16_000))},
	{"response trailers", sinceHTTP1, func(e *exchange) { inResponse(true, "Trailer: X-Sum")(e); e.response.trailers = []string{"X-Sum: 1"} }},
	{"response with length and chunks", nil, inResponse(true, "Content-Length: 3")},
	{"response with two lengths", nil, inResponse(false, "Content-Length: 3")},
	{"folded response field", nil, inResponse(false, "X-Folded: a", " b")},
	{"response cut short", nil, func(e *exchange) { e.response.setBody(noise(0, 70_000), false); e.response.cut = 100 }},
	{"chunks cut short", sinceHTTP1, func(e *exchange) { e.response.setBody(noise(0, 70_000), true); e.response.cut = 100 }},
}
