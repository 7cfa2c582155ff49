package web

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	h2 "golang.org/x/net/http2"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func writeGet(framer *h2.Framer, n uint32) error {
	return framer.WriteHeaders(h2.HeadersFrameParam{StreamID: 2*n + 1, BlockFragment: []byte(packedGet), EndHeaders: true, EndStream: true})
}

func hold(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func TestHTTP2FloodsAreCutAndScored(t *testing.T) {
	for name, step := range map[string]func(*h2.Framer, uint32) error{
		"rapid resets": func(f *h2.Framer, n uint32) error {
			_ = writeGet(f, n)
			return f.WriteRSTStream(2*n+1, h2.ErrCodeCancel)
		},
		"resets that it makes us send": func(f *h2.Framer, n uint32) error {
			if n > 200 {
				return io.EOF
			}
			_ = writeGet(f, n)
			return f.WriteData(2*n+1, false, []byte("late"))
		},
		"empty continuations": func(f *h2.Framer, n uint32) error {
			if n == 0 {
				return f.WriteHeaders(h2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte(packedGet)})
			}
			return f.WriteContinuation(1, false, nil)
		},
		"streams": writeGet,
		"streams, knowing the limit": func(f *h2.Framer, n uint32) error {
			if n == 0 {
				_ = f.WriteSettingsAck()
			}
			return writeGet(f, n)
		},
		"pings":    func(f *h2.Framer, _ uint32) error { return f.WritePing(false, [8]byte{}) },
		"settings": func(f *h2.Framer, _ uint32) error { return f.WriteSettings() },
	} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, hold, func(l *limits.Limits, _ *limits.Host) { l.ResetsPerConnection = 100 })
			session, framer := r.http2Session()
			go func() { _, _ = io.Copy(io.Discard, session) }()
			for n := range uint32(3000) {
				if step(framer, n) != nil {
					break
				}
			}
			r.eventually("it is cut", func() bool { return r.events(events.Closed) != nil })
			if scored := r.events(events.Scored); len(scored) == 0 || !strings.Contains(scored[0], "flood") {
				t.Errorf("scored %q", scored)
			}
		})
	}
}

func TestASmallResponseBehindAClosedWindowIsCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "small") }, nil)
		_, framer := r.http2Session()
		check(t, framer.WriteSettings(h2.Setting{ID: h2.SettingInitialWindowSize}))
		check(t, writeGet(framer, 0))
		r.endsWith(string(slowReader))
	})
}

func TestAStreamThatDeclaresNoBodyCannotHoldItsHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, drain, nil)
		_, framer := r.http2Session()
		const contentLength0 = "\x0f\x0d\x010"
		check(t, framer.WriteHeaders(h2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte(packedGet + contentLength0), EndHeaders: true}))
		r.eventually("it is served", func() bool { return r.Journal.Totals.Requests.Load() == 1 })
		r.endsWith()
	})
}

func TestABrowsersOverlongURLBansOnlySoftly(t *testing.T) {
	everyVersion(t, func(t *testing.T, major int) {
		r := newRig(t, drain, func(l *limits.Limits, h *limits.Host) {
			l.ResetsPerConnection, l.ScoreLimit, h.HeaderBytes = 8, 5, 4096
		})
		// Well-behaved clients refuse to exceed the announced limit, so these write their own frames.
		url := "/" + strings.Repeat("x", 12_000)
		switch major {
		case 1:
			r.send(r.secure(r.dial()), "GET "+url+" HTTP/1.1\r\n\r\n")
		case 2:
			_, framer := r.http2Session()
			const pathOf12001 = "\x04\x7f\xe2\x5c"
			check(t, framer.WriteHeaders(h2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte(packedGet[:2] + pathOf12001 + url), EndHeaders: true}))
		case 3:
			const headersOf12001 = "\x01\x6e\xe1"
			qc := r.quicSession()
			for range 9 {
				r.openStream(qc, headersOf12001+url[:100])
			}
		}
		r.eventually("it is banned", func() bool { return r.events(events.Banned) != nil })
		if got := r.events(events.Banned); slices.ContainsFunc(got, func(s string) bool { return !strings.HasPrefix(s, "1m0s") }) {
			t.Errorf("%q", got)
		}
	})
}
