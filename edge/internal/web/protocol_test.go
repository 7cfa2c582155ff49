package web

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	h2 "golang.org/x/net/http2"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func TestHTTP1FramesEachResponseAsItsClientNeeds(t *testing.T) {
	const (
		last   = "GET /end HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"
		upload = "HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n"
	)
	for name, c := range map[string]struct{ text, want string }{
		"pipelined":            {"GET /a HTTP/1.1\r\nHost: a\r\n\r\n\r\n" + last, `200 .*Content-Length: 2\r.*/a.*200 .*/end$`},
		"an unread body":       {"PUT /a HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nGET " + last, `/a.*/end$`},
		"HEAD":                 {"HEAD /a HTTP/1.1\r\nHost: a\r\n\r\n" + last, `\r\n\r\nHTTP/1.1 200 .*/end$`},
		"in parts":             {"GET /parts HTTP/1.1\r\nHost: a\r\n\r\n" + last, `^HTTP/1.1 103 .*chunked.*\r\n6\r\n/parts\r\n0\r\n\r\nHTTP`},
		"in parts to HTTP/1.0": {"GET /parts HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", `^HTTP/1.1 200 .*\r\n\r\n/parts$`},
		"HTTP/1.0 kept alive":  {"GET /a HTTP/1.0\r\nConnection: keep-alive\r\n\r\n" + last, `keep-alive.*/a.*/end$`},
		"a wanted body":        {"PUT /read " + upload + "ab" + last, `^HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 .*/end$`},
		"an unwanted body":     {"PUT /a " + upload, `^HTTP/1.1 200 .*Connection: close.*/a$`},
		"cut short":            {"GET /short HTTP/1.1\r\nHost: a\r\n\r\n" + last, `/short$`},
	} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
				switch r.URL.Path {
				case "/read":
					drain(w, r)
				case "/short":
					w.Header().Set("Content-Length", "99")
				case "/parts":
					w.WriteHeader(http.StatusEarlyHints)
					w.(http.Flusher).Flush()
				}
				pages(w, r)
			}, site())
			if reply := r.say(r.secure(r.dial()), c.text); !regexp.MustCompile(`(?s)` + c.want).MatchString(reply) {
				t.Errorf("%q", reply)
			}
			r.endsWith()
		})
	}
}

func TestAHandlerLearnsThatItsClientHasLeft(t *testing.T) {
	everyVersion(t, func(t *testing.T, major int) {
		left := make(chan time.Time, 1)
		r := newRig(t, func(w http.ResponseWriter, r *http.Request) { drain(w, r); hold(w, r); left <- time.Now() }, site())
		client, began := r.client(major), time.Now()
		client.Timeout = 3 * time.Second
		if _, err := r.post(client, strings.NewReader("body"), nil); err == nil || (<-left).Sub(began) > 4*time.Second {
			t.Errorf("%v after %v", err, time.Since(began))
		}
	})
}

func TestAPanicOrAShortBodyFailsOnlyThatRequest(t *testing.T) {
	everyVersion(t, func(t *testing.T, major int) {
		r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Content-Type"] = nil
			if _, _ = io.WriteString(w, "<html>"); r.Header.Get("Fail") != "" {
				w.(http.Flusher).Flush()
				panic("a bug")
			}
		}, site())
		client := r.client(major)
		if a, err := r.post(client, nil, http.Header{"Fail": {"1"}}); err == nil {
			t.Errorf("it passed for whole: %+v", a)
		}
		if a := r.expect(http.StatusOK, client, nil, nil); a.body != "<html>" || a.header["Content-Type"] != nil {
			t.Errorf("%+v", a)
		}
	})
}

func TestAnIdleHTTP2ConnectionIsToldToGoAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, pages, site())
		session, framer := r.http2Session()
		check(t, writeGet(framer, 0))
		for in := h2.NewFramer(nil, session); ; {
			frame, err := in.ReadFrame()
			check(t, err)
			if away, ok := frame.(*h2.GoAwayFrame); ok {
				if away.LastStreamID != 1 || away.ErrCode != h2.ErrCodeNo {
					t.Errorf("%+v", away)
				}
				return
			}
		}
	})
}

func TestAnIdleHTTP3ConnectionIsToldToGoAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, pages, site())
		control, err := r.quicSession().AcceptUniStream(t.Context())
		check(t, err)
		if said, _ := io.ReadAll(control); !bytes.HasSuffix(said, []byte{goAwayFrame, 1, 0}) {
			t.Errorf("%x", said)
		}
	})
}

// Whatever a client sends, the server neither panics nor keeps anything afterwards.
func FuzzConnections(f *testing.F) {
	f.Add(uint8(1), []byte("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\nGET / HTTP/1.0\r\n\r\n"))
	f.Add(uint8(2), []byte("\x00\x00\x03\x01\x04\x00\x00\x00\x01"+packedGet+"\x00\x00\x01\x00\x01\x00\x00\x00\x01a\x00\x00\x04\x08\x00\x00\x00\x00\x01\x00\x00\x00\x01"))
	f.Add(uint8(3), []byte("\x01\x05\x00\x00\xd4\xd7\xc1\x21\x00\x00\x01a\x01\x02\x00\x00"))
	f.Fuzz(func(t *testing.T, major uint8, sent []byte) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, drain, site(func(l *limits.Limits, _ *limits.Host) {
				l.IdleTimeout, l.BodyTimeout, l.HeaderTimeout = time.Second, time.Second, time.Second
			}))
			switch major % 3 {
			case 1:
				_, _ = r.secure(r.dial()).Write(sent)
			case 2:
				session, _ := r.http2Session()
				_, _ = session.Write(sent)
			default:
				r.openStream(r.quicSession(), string(sent))
			}
			r.eventually("it has ended", func() bool { return r.Guard.Usage().Connections == 0 })
		})
	})
}
