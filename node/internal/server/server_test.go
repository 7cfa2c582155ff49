package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// scripted does what its payload says.
func scripted(_ context.Context, request *Request) ([]byte, error) {
	switch string(request.Payload) {
	case "panic":
		panic("asked to")
	case "abuse":
		return nil, Abuse("rude")
	case "decline":
		return nil, &rpc.Failure{Message: "declined"}
	case "break":
		return nil, errors.New("secret detail")
	}
	return request.Payload, nil
}

func newServer(t testing.TB, version rpc.Version) *Server {
	own, err := peer.MineIdentity(t.Context(), pow.Searcher{}, wire.Dev.IdentityBits, time.Now())
	nodetest.Must(t, err)
	used, err := OpenReplaySet(ReplayConfig{Drift: wire.Dev.ClockDrift, Capacity: 1 << 16})
	nodetest.Must(t, err)
	return New(Config{
		Rules: wire.Dev, Identity: own, Replay: used, Version: version,
		Self:     peer.NewSelf(own, peer.Profile{Address: netip.MustParseAddrPort("192.0.2.1:443")}, time.Now()),
		Handlers: map[rpc.Kind]Handler{rpc.Ping: scripted, rpc.Bootstrap: scripted},
		Logger:   slog.New(slog.DiscardHandler),
	})
}

// draft describes a request. Its zero value is an honest, empty Error request.
type draft struct {
	kind       rpc.Kind
	payload    string
	compressed bool
	unbound    bool
	unpaid     bool // one bit short
	skew       time.Duration
	alter      func(*rpc.Header) // before the work is done
}

func (d draft) bytes(s *Server) []byte {
	header := rpc.Header{
		Kind: d.kind, Compressed: d.compressed, ServerKnown: !d.unbound, Length: uint32(len(d.payload)),
		Stamp: pow.Stamp{Time: wire.MillisOf(time.Now().Add(d.skew)), Content: wire.Sum([]byte(d.payload))},
	}
	if d.alter != nil {
		d.alter(&header)
	}
	server, bits := s.Identity.Server, s.Rules.RequestBits
	if d.unbound {
		server, bits = pow.Server{}, s.Rules.BootstrapBits
	}
	if d.unpaid {
		bits--
	}
	for {
		header.Stamp.Salt = wire.Salt(salts.Bytes(8))
		if pow.Bits(header.Stamp.Work(server)) == bits {
			return append(header.Bytes(), d.payload...)
		}
	}
}

var salts = nodetest.NewRandom()

func postTo(s *Server, body io.Reader) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", body))
	return w
}

func expect(t *testing.T, w *httptest.ResponseRecorder, status int, verdict string) {
	t.Helper()
	if got := w.Header().Get("Hv-Verdict"); w.Code != status || got != verdict {
		t.Errorf("got %d with verdict %q, want %d with %q", w.Code, got, status, verdict)
	}
	if w.Header().Get("Access-Control-Allow-Origin") != "*" {
		t.Error("no CORS header")
	}
}

func bad(reason string) string { return `bad; reason="` + reason + `"` }

func TestVerdicts(t *testing.T) {
	const ping = rpc.Ping
	declare := func(n uint32) func(*rpc.Header) { return func(h *rpc.Header) { h.Length = n } }
	otherContent := func(h *rpc.Header) { h.Stamp.Content[0]++ }
	bomb := string(wire.Compress(make([]byte, 1000)))
	s := newServer(t, rpc.V1)
	for name, c := range map[string]struct {
		draft
		status  int
		verdict string
	}{
		"honest":                {draft{kind: ping}, 200, "paid"},
		"bootstrap":             {draft{kind: rpc.Bootstrap, unbound: true}, 200, "paid"},
		"unserved kind":         {draft{kind: rpc.GetPostBundle, payload: "{}"}, 200, "paid"},
		"slow clock":            {draft{kind: ping, skew: -time.Hour}, 400, ""},
		"fast clock":            {draft{kind: ping, skew: time.Hour}, 400, ""},
		"oversize upload":       {draft{kind: rpc.CachePostBundle, alter: declare(5 << 20)}, 413, ""},
		"our panic":             {draft{kind: ping, payload: "panic"}, 500, ""},
		"unpaid":                {draft{kind: ping, unpaid: true}, 400, bad("too little work")},
		"unpaid bootstrap":      {draft{kind: rpc.Bootstrap, unbound: true, unpaid: true}, 400, bad("too little work")},
		"unpaid and misdated":   {draft{kind: ping, unpaid: true, skew: time.Hour}, 400, bad("too little work")},
		"unbound ping":          {draft{kind: ping, unbound: true}, 400, bad("work is not bound to this server")},
		"swapped payload":       {draft{kind: ping, alter: otherContent}, 400, bad("work is for another payload")},
		"short payload":         {draft{kind: ping, alter: declare(9)}, 400, bad("payload length differs from its header")},
		"long payload":          {draft{kind: ping, payload: "{}", alter: declare(1)}, 400, bad("payload length differs from its header")},
		"oversize ping":         {draft{kind: ping, payload: strings.Repeat(" ", 65)}, 413, bad("payload too large for Ping")},
		"compression bomb":      {draft{kind: ping, payload: bomb, compressed: true}, 413, bad("payload too large for Ping")},
		"broken frame":          {draft{kind: ping, payload: "\x09", compressed: true}, 400, bad("broken compression frame")},
		"handler's own verdict": {draft{kind: ping, payload: "abuse"}, 400, bad("rude")},
	} {
		t.Run(name, func(t *testing.T) {
			// MultiReader hides the size, as chunked encoding does.
			expect(t, postTo(s, io.MultiReader(bytes.NewReader(c.bytes(s)))), c.status, c.verdict)
		})
	}
	for _, garbage := range []string{"", "hello", strings.Repeat("x", 500)} {
		expect(t, postTo(s, strings.NewReader(garbage)), 400, bad("not a Hashiverse request"))
	}
}

func TestWorkPaysOnceWhateverTheKind(t *testing.T) {
	s := newServer(t, rpc.V1)
	request := draft{kind: rpc.Ping}.bytes(s)
	expect(t, postTo(s, bytes.NewReader(request)), 200, "paid")
	expect(t, postTo(s, bytes.NewReader(request)), 400, bad("replayed work"))
	request[2] = byte(rpc.Bootstrap)
	expect(t, postTo(s, bytes.NewReader(request)), 400, bad("replayed work"))
}

func TestFullReplaySetBlamesNoOne(t *testing.T) {
	s := newServer(t, rpc.V1)
	var err error
	s.Replay, err = OpenReplaySet(ReplayConfig{Drift: time.Hour, Capacity: 1})
	nodetest.Must(t, err)
	expect(t, postTo(s, bytes.NewReader(draft{}.bytes(s))), 200, "paid")
	expect(t, postTo(s, bytes.NewReader(draft{}.bytes(s))), 503, "")
}

func TestUnpaidPayloadIsNotRead(t *testing.T) {
	s := newServer(t, rpc.V1)
	payload := strings.Repeat("x", 1000)
	body := bytes.NewReader(draft{kind: rpc.SubmitPostCommit, payload: payload, unpaid: true}.bytes(s))
	expect(t, postTo(s, body), 400, bad("too little work"))
	if body.Len() != len(payload) {
		t.Errorf("%d payload bytes were read", len(payload)-body.Len())
	}
}

func TestFailedReadsAreLeftToTheEdge(t *testing.T) {
	s := newServer(t, rpc.V1)
	for _, cause := range []error{os.ErrDeadlineExceeded, io.ErrUnexpectedEOF} {
		for _, cut := range []int{0, 40, 89} {
			request := draft{kind: rpc.Ping, payload: "{}"}.bytes(s)
			expect(t, postTo(s, io.MultiReader(bytes.NewReader(request[:cut]), iotest.ErrReader(cause))), 400, "")
		}
	}
}

func TestErrorResponsesAreSigned(t *testing.T) {
	for _, version := range []rpc.Version{rpc.V1, rpc.V2} {
		s := newServer(t, version)
		for message, request := range map[string]draft{
			"Trending is not served here": {kind: rpc.Trending},
			"declined":                    {kind: rpc.Ping, payload: "decline"},
			"internal error":              {kind: rpc.Ping, payload: "break"},
		} {
			w := postTo(s, bytes.NewReader(request.bytes(s)))
			expect(t, w, 200, "paid")
			response, err := rpc.ParseResponse(w.Body.Bytes())
			nodetest.Must(t, err)
			payload, err := wire.Expand(response.Payload, 100)
			nodetest.Must(t, err)
			if response.Version != version || response.Kind != rpc.Error || !response.Answers(wire.Sum([]byte(request.payload))) ||
				string(payload) != `{"code":0,"message":"`+message+`"}` {
				t.Errorf("got %+v holding %s", response, payload)
			}
		}
	}
}

func TestVersion1SignsNoStatement(t *testing.T) {
	random := nodetest.NewRandom()
	for version, status := range map[rpc.Version]int{rpc.V1: 400, rpc.V2: 200} {
		s := newServer(t, version)
		opening := slices.Concat(wire.MillisOf(time.Now()).Bytes(), random.Bytes(32))
		for name, statement := range map[string][]byte{
			"token":             slices.Concat(s.Identity.ID[:], random.Bytes(86)),
			"record, other id":  slices.Concat(random.Bytes(32), s.Identity.Key[:], random.Bytes(150)),
			"feedback header":   slices.Concat(opening, random.Bytes(96)),
			"empty bundle":      slices.Concat(opening, []byte{0, 1, 0}, random.Bytes(32)),
			"healed bundle":     slices.Concat(opening, []byte{1, 1, 3}, random.Bytes(3*40+2*32+32)),
			"wrapped-round 256": slices.Concat(opening, []byte{0, 0, 1}, random.Bytes(257*40+32)),
		} {
			if w := postTo(s, bytes.NewReader(draft{kind: rpc.SubmitPostCommit, payload: string(statement)}.bytes(s))); w.Code != status {
				t.Errorf("version %d, %s: got %d, want %d", version, name, w.Code, status)
			}
		}
		for size := range 200 {
			preview := "\x00\x00\x00\x00\x00\x00\x00\x00\x7f" + `{"url":"https://example.com/` + strings.Repeat("a", size) + `"}`
			expect(t, postTo(s, bytes.NewReader(draft{kind: rpc.URLPreview, payload: preview}.bytes(s))), 200, "paid")
		}
	}
}

func TestPlainHTTP(t *testing.T) {
	s := newServer(t, rpc.V1)
	for _, c := range []struct {
		method, path string
		status       int
		verdict      string
		body         string
	}{
		{"GET", "/", 200, "", "Hashiverse!"},
		{"HEAD", "/", 200, "", ""},
		{"OPTIONS", "/", 204, "", ""},
		{"GET", "/favicon.ico", 404, "", ""},
		{"GET", "/robots.txt", 404, "", ""},
		{"POST", "/xmlrpc.php", 404, "", ""},
		{"DELETE", "/", 405, "", ""},
	} {
		w := httptest.NewRecorder()
		s.ServeHTTP(w, httptest.NewRequest(c.method, c.path, nil))
		expect(t, w, c.status, c.verdict)
		if c.body != "" && w.Body.String() != c.body {
			t.Errorf("%s %s: got %q", c.method, c.path, w.Body)
		}
	}
}

// The fuzzer's input goes in both as a whole request and as a paid payload.
func FuzzServe(f *testing.F) {
	s := newServer(f, rpc.V1)
	s.Handlers[rpc.Ping] = func(context.Context, *Request) ([]byte, error) { return nil, nil }
	delete(s.Handlers, rpc.Bootstrap)
	f.Add(draft{kind: rpc.Ping}.bytes(s), uint8(1), false)
	f.Add(wire.Compress(make([]byte, 64)), uint8(1), true)
	f.Fuzz(func(t *testing.T, input []byte, kind uint8, compressed bool) {
		wrapped := draft{kind: rpc.Kind(kind), payload: string(input), compressed: compressed}.bytes(s)
		for _, request := range [][]byte{input, wrapped} {
			outcome := s.Serve(t.Context(), netip.Addr{}, bytes.NewReader(request), -1)
			if outcome.Status == http.StatusInternalServerError || (outcome.Verdict == paid) != (outcome.Envelope != nil) {
				t.Errorf("got %+v", outcome)
			}
		}
	})
}
