package web

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	h2 "golang.org/x/net/http2"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

const (
	get = "GET / HTTP/1.1\r\nHost: x\r\n\r\n"
	// From HPACK's static table: GET, https, /.
	packedGet = "\x82\x87\x84"
)

func (r *rig) http2Session() (*tls.Conn, *h2.Framer) {
	session := r.secure(r.dial(), "h2")
	r.send(session, h2.ClientPreface)
	framer := h2.NewFramer(session, session)
	framer.AllowIllegalWrites = true
	check(r.T, framer.WriteSettings())
	return session, framer
}

func TestWhatIsAnOffence(t *testing.T) {
	for name, c := range map[string]struct {
		act     func(*rig)
		offence guard.Rule
	}{
		"a health check": {func(r *rig) { r.dial().Close() }, ""},
		"distrusting our certificate": {func(r *rig) {
			if tls.Client(r.dial(), &tls.Config{ServerName: "x"}).Handshake() == nil {
				r.Error("the handshake succeeded")
			}
		}, ""},
		"leaving in the middle of a request": {func(r *rig) { r.send(r.secure(r.dial()), get[:20]).Close() }, ""},
		"a connection opened in advance":     {func(r *rig) { r.secure(r.dial()) }, ""},
		"idle after a request":               {func(r *rig) { r.send(r.secure(r.dial()), get) }, ""},
		"idle after a body that we ignored": {func(r *rig) {
			session := r.send(r.secure(r.dial()), "PUT / HTTP/1.1\r\nHost: x\r\nContent-Length: 3\r\n\r\n")
			time.Sleep(time.Second)
			r.send(session, "abc")
		}, ""},
		"idle HTTP/2, with pings": {func(r *rig) {
			for _, framer := r.http2Session(); framer.WritePing(false, [8]byte{}) == nil; {
				time.Sleep(time.Second)
			}
		}, ""},

		"garbage":     {func(r *rig) { r.send(r.dial(), "SSH-2.0-junk\r\n") }, "garbage instead of TLS"},
		"a bad hello": {func(r *rig) { r.send(r.dial(), "\x16\x03\x01\x00\x04\x01\x00\x00\x00") }, "failed TLS handshake"},
		"silence":     {func(r *rig) { r.dial() }, "TLS handshake timed out"},
		"not HTTP":    {func(r *rig) { r.send(r.secure(r.dial()), "junk\r\n\r\n") }, malformedHTTP},
		"huge headers": {func(r *rig) {
			r.send(r.secure(r.dial()), "GET / HTTP/1.1\r\nX: "+strings.Repeat("x", 40_000))
		}, malformedHTTP},
		"unfinished headers": {func(r *rig) { r.send(r.secure(r.dial()), get[:20]) }, slowHeaders},
		"dripped headers": {func(r *rig) {
			session := r.send(r.secure(r.dial()), get[:16])
			for err := error(nil); err == nil; _, err = io.WriteString(session, "X: y\r\n") {
				time.Sleep(time.Second)
			}
		}, slowHeaders},
		"an unfinished TLS record": {func(r *rig) {
			raw := r.dial()
			r.secure(raw)
			r.send(raw, "\x17\x03\x03\x10\x00partial")
		}, slowHeaders},
		"a bad HTTP/2 preface": {func(r *rig) { r.send(r.secure(r.dial(), "h2"), "NOT * HTTP/2.0\r\n\r\n") }, malformedHTTP},
		"an unfinished HTTP/2 header block": {func(r *rig) {
			_, framer := r.http2Session()
			check(r.T, framer.WriteHeaders(h2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte(packedGet)}))
			for framer.WriteContinuation(1, false, nil) == nil {
				time.Sleep(time.Second)
			}
		}, slowHeaders},
		"breaking HTTP/2": {func(r *rig) {
			_, framer := r.http2Session()
			check(r.T, framer.WriteData(7, true, nil))
		}, malformedHTTP},
	} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, func(http.ResponseWriter, *http.Request) {}, nil)
			c.act(r)
			r.endsWith(slices.DeleteFunc([]string{string(c.offence)}, func(s string) bool { return s == "" })...)
		})
	}
}

func TestPlainHTTPIsToldWhyAndBannedOnlySoftly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, drain, nil)
		for range 3 {
			if said, _ := io.ReadAll(r.send(r.dial(), get)); !strings.Contains(string(said), "speaks HTTPS") {
				t.Errorf("said %q", said)
			}
		}
		if got := r.events(events.Banned); !slices.Equal(got, []string{"1m0s for plain HTTP instead of TLS"}) {
			t.Errorf("%q", got)
		}
	})
}

func TestALorisThatTimesOutThreeTimesRunningIsBanned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, drain, func(l *limits.Limits, _ *limits.Host) { l.ScoreDrain = 0.5 })
		for range 3 {
			_, _ = io.ReadAll(r.send(r.secure(r.dial()), get[:20]))
		}
		if got := r.events(events.Banned); !slices.Equal(got, []string{"5m0s for request headers timed out"}) {
			t.Errorf("%q", got)
		}
	})
}

func TestASlowBodyIsCut(t *testing.T) {
	for name, minRate := range map[string]int{"by time": 0, "by rate": 1000} {
		t.Run(name, func(t *testing.T) {
			everyVersion(t, func(t *testing.T, major int) {
				r := newRig(t, drain, func(l *limits.Limits, _ *limits.Host) { l.MinBytesPerSecond = minRate })
				if a, err := r.post(r.client(major), &drip{count: 500, size: 1, pause: time.Second}, nil); err == nil {
					t.Errorf("answered %d", a.status)
				}
				r.endsWith("request body timed out")
			})
		})
	}
}

func TestALongTransferAboveTheMinimumRateFinishes(t *testing.T) {
	everyVersion(t, func(t *testing.T, major int) {
		r := newRig(t, drain, func(l *limits.Limits, _ *limits.Host) { l.MinBytesPerSecond = 1000 })
		r.expect(http.StatusOK, r.client(major), &drip{count: 100, size: 5000, pause: time.Second}, nil)
	})
}

func TestASlowUpstreamIsNotTheClientsFault(t *testing.T) {
	everyVersion(t, func(t *testing.T, major int) {
		r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
			time.Sleep(5 * time.Minute)
			drain(w, req)
		}, nil)
		r.expect(http.StatusOK, r.client(major), strings.NewReader("body"), nil)
		r.endsWith()
	})
}

func TestAClientThatStopsReadingIsCut(t *testing.T) {
	everyVersion(t, func(t *testing.T, major int) {
		r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.Copy(w, &drip{count: 10_000, size: 32 << 10})
		}, nil)
		response, err := r.client(major).Get("https://" + serverAddr.String())
		check(t, err)
		defer response.Body.Close()
		r.endsWith("response not read in time")
	})
}

func TestTooManyStreamErrorsCloseWithoutABan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, drain, nil)
		session, framer := r.http2Session()
		for i := range uint32(50) {
			// A request without a path.
			check(t, framer.WriteHeaders(h2.HeadersFrameParam{StreamID: 2*i + 1, BlockFragment: []byte(packedGet[:2]), EndHeaders: true, EndStream: true}))
		}
		_, _ = io.Copy(io.Discard, session)
		r.endsWith()
		r.eventually("the cause is on record", func() bool { return slices.Contains(r.events(events.Closed), "too many protocol errors") })
	})
}

func TestTheHeaviestSubnetsIdleConnectionsGiveWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, drain, func(l *limits.Limits, h *limits.Host) { h.Connections, h.Reserve, l.Tighten = 4, 0, false })
		from := func(addr string) net.Conn { return r.dialFrom(netip.MustParseAddr(addr)) }
		light := r.secure(from("203.0.2.1"))
		for range 3 {
			r.secure(r.dial())
		}
		time.Sleep(2 * time.Second)
		_, _ = io.ReadAll(r.dial())
		r.secure(from("203.0.3.1"))
		if closed, refused := r.events(events.Closed), r.events(events.Refused); !slices.Equal(closed, []string{"idle or stalled while the host is full"}) || !slices.Equal(refused, []string{"global-full"}) {
			t.Errorf("closed %q, refused %q", closed, refused)
		}
		if _, err := r.send(light, get).Read(make([]byte, 1)); err != nil {
			t.Errorf("the light subnet lost its connection: %v", err)
		}
	})
}

func TestTimeoutsEndOnTime(t *testing.T) {
	for name, c := range map[string]struct {
		act  func(*rig) net.Conn
		want time.Duration
	}{
		"handshake": {(*rig).dial, 8 * time.Second},
		"headers":   {func(r *rig) net.Conn { return r.send(r.secure(r.dial()), get[:20]) }, 8 * time.Second},
		"body": {func(r *rig) net.Conn {
			return r.send(r.secure(r.dial()), "PUT / HTTP/1.1\r\nHost: x\r\nContent-Length: 3\r\n\r\n")
		}, 30 * time.Second},
		"idle": {func(r *rig) net.Conn { return r.send(r.secure(r.dial()), get) }, time.Minute},
	} {
		run(t, name, func(t *testing.T) {
			r, start := newRig(t, drain, nil), time.Now()
			_, _ = io.ReadAll(c.act(r))
			if took := time.Since(start); took < c.want || took > c.want+time.Second {
				t.Errorf("closed after %v, want %v", took, c.want)
			}
		})
	}
}
