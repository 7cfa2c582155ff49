package message

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
)

const (
	post    = "POST / HTTP/1.1\r\nHost: a\r\n"
	inParts = post + "Transfer-Encoding: chunked\r\n\r\n"
)

// requests gives the body that each one has, or the status that refuses it.
var requests = map[string]struct {
	body   string
	status int
}{
	"GET /50%-off?%zz HTTP/1.1\r\nHost: a\r\n\r\n":              {},
	"\r\nGET  /  HTTP/1.0\nA: b\n c\n\n":                        {},
	"GET https://a?b HTTP/1.1\r\nHost: b\r\n\r\n":               {},
	"OPTIONS * HTTP/1.1\r\nHost:\r\n\r\n":                       {},
	post + "Content-Length: 2\r\nContent-Length: 2\r\n\r\nabc":  {body: "ab"},
	inParts + "1 ;x=y\r\na\r\n02\r\nbc\r\n0\r\nSum: 1\r\n\r\nX": {body: "abc"},

	"GET / HTTP/1.1\r\n\r\n":                                         {status: 400},
	"GET /a b HTTP/1.1\r\nHost: a\r\n\r\n":                           {status: 400},
	"GET /a\rb HTTP/1.1\r\nHost: a\r\n\r\n":                          {status: 400},
	"GET a HTTP/1.1\r\nHost: a\r\n\r\n":                              {status: 400},
	"GET http://u@a/ HTTP/1.1\r\nHost: a\r\n\r\n":                    {status: 400},
	"GET / HTTP/1.0\r\n A: b\r\n\r\n":                                {status: 400},
	"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n":          {status: 400},
	post + "Host: b\r\n\r\n":                                         {status: 400},
	post + "A: b\rC: d\r\n\r\n":                                      {status: 400},
	post + "Content-Length : 1\r\n\r\na":                             {status: 400},
	post + "Content-Length: +1\r\n\r\na":                             {status: 400},
	post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab":        {status: 400},
	post + "Content-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n": {status: 400},
	inParts + "1\na\r\n0\r\n\r\n":                                    {status: 400},
	inParts + "0\r\n\n":                                              {status: 400},
	inParts + "1;\ra\r\na\r\n0\r\n\r\n":                              {status: 400},
	inParts + "1\r\nab\r\n0\r\n\r\n":                                 {status: 400},
	inParts + "0x1\r\na\r\n0\r\n\r\n":                                {status: 400},
	inParts + "8000000000000000\r\n":                                 {status: 400},
	post + "A: " + strings.Repeat("a", 8<<10) + "\r\n\r\n":           {status: 431},
	post + "Transfer-Encoding: gzip, chunked\r\n\r\n":                {status: 501},
	post + "Transfer-Encoding: chun\u212aed\r\n\r\n":                 {status: 501},
	"PRI * HTTP/2.0\r\n\r\n":                                         {status: 505},
}

func readWhole(text string) (r Request, body []byte, rest int, err error) {
	source := strings.NewReader(text)
	in := bufio.NewReader(source)
	_, _ = in.Peek(1) // As the server does, so that a whole head is taken in one piece.
	if err = r.Read(in, 8<<10); err == nil && r.Body != nil {
		body, err = io.ReadAll(r.Body)
	}
	return r, body, in.Buffered() + source.Len(), err
}

func FuzzARequestReadsAlikeHoweverItArrives(f *testing.F) {
	for text := range requests {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var whole, dripped Request
		in := bufio.NewReader(strings.NewReader(text))
		_, _ = in.Peek(1) // An empty text fails below.
		errWhole, errDripped := whole.Read(in, 100), dripped.Read(bufio.NewReader(iotest.OneByteReader(strings.NewReader(text))), 100)
		if whole.Body, dripped.Body = nil, nil; !reflect.DeepEqual(errWhole, errDripped) || !reflect.DeepEqual(whole, dripped) {
			t.Errorf("%+v, %v against %+v, %v", whole, errWhole, dripped, errDripped)
		}
	})
}

func TestOddRequestsPassAndAmbiguousOnesDoNot(t *testing.T) {
	for text, want := range requests {
		_, body, _, err := readWhole(text)
		fault, _ := errors.AsType[*Error](err)
		if want.status == 0 && (err != nil || string(body) != want.body) || want.status != 0 && (fault == nil || fault.Status != want.status) {
			t.Errorf("%.90q: body %q, error %v", text, body, err)
		}
	}
}

// Whatever both accept must have the same body, and end at the same byte.
func FuzzRequestsEndWhereNetHTTPSays(f *testing.F) {
	for text := range requests {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ours, body, rest, err := readWhole(text)
		if err != nil {
			return
		}
		if target := Target(ours.URL()); strings.HasPrefix(ours.RequestURI, "/") && ours.Method != http.MethodConnect && target != ours.RequestURI {
			t.Errorf("%q became %q", ours.RequestURI, target)
		}
		source := strings.NewReader(text)
		in := bufio.NewReader(source)
		if theirs, err := http.ReadRequest(in); err == nil {
			if theirBody, err := io.ReadAll(theirs.Body); err == nil && (!bytes.Equal(body, theirBody) || rest != in.Buffered()+source.Len()) {
				t.Errorf("%q with %d bytes left, against %q", body, rest, theirBody)
			}
		}
	})
}

func FuzzResponsesHaveTheBodyThatNetHTTPFinds(f *testing.F) {
	for _, rest := range []string{"\r\nto the end", "Content-Length: 1\r\n\r\nab", "Content-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"} {
		f.Add("HTTP/1.1 200 OK\r\n" + rest)
		f.Add("HTTP/1.1 304\r\n" + rest)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var ours Response
		err := ours.Read(bufio.NewReader(strings.NewReader(text)), http.MethodGet, 8<<10)
		theirs, theirErr := http.ReadResponse(bufio.NewReader(strings.NewReader(text)), nil)
		// net/http passes over chunks in HTTP/1.0, and would show their framing.
		if err != nil || theirErr != nil || theirs.ProtoMinor == 0 {
			return
		}
		defer theirs.Body.Close()
		body, err := io.ReadAll(ours.Body)
		if theirBody, theirErr := io.ReadAll(theirs.Body); err == nil && theirErr == nil && !bytes.Equal(body, theirBody) {
			t.Errorf("%q against %q", body, theirBody)
		}
	})
}

func FuzzAHeaderBlockCannotAddALine(f *testing.F) {
	f.Add("GET", "/50%-off", "a", "cookie", "b")
	f.Add("GET / HTTP/1.1\r\n", "/ b", "a\n", "transfer-encoding", "chunked\r\n")
	f.Fuzz(func(t *testing.T, method, path, host, name, value string) {
		var r Request
		err := r.ReadFields(2, []Field{{":method", method}, {":scheme", "https"}, {":path", path}, {":authority", host}, {name, value}})
		if err != nil {
			return
		}
		all := r.Method + r.Target + r.Host
		if strings.ContainsAny(all, " \r\n\x00") || strings.ContainsAny(r.Header.Get(name), "\r\n\x00") || r.Header.Has("Transfer-Encoding") {
			t.Errorf("%+v", r)
		}
	})
}
