package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var (
	address = netip.MustParseAddrPort("192.0.2.1:443")
	content = wire.Sum([]byte("\x00{}"))
)

// canned is a Transport with one answer. With none, it never answers.
type canned []byte

func (c canned) Exchange(ctx context.Context, _ netip.AddrPort, _ []byte, _ int) ([]byte, bool, error) {
	if c == nil {
		<-ctx.Done()
	}
	return c, false, ctx.Err()
}

func callerOf(answer []byte) *Caller {
	return &Caller{Rules: wire.Dev, Transport: canned(answer)}
}

type actor struct {
	*peer.Identity
	record peer.Record
}

func newActor(t testing.TB) actor {
	own, err := peer.MineIdentity(t.Context(), pow.Searcher{}, wire.Dev.IdentityBits, time.Now())
	nodetest.Must(t, err)
	return actor{own, peer.NewSelf(own, peer.Profile{Address: address}, time.Now()).Record()}
}

func (a actor) target() Target { return Target{Address: address, ID: a.ID, Server: a.Server} }

func (a actor) answer(kind Kind, request wire.Hash, payload []byte) []byte {
	response := Response{Version: V2, Kind: kind, Compressed: true, Payload: wire.Compress(payload)}
	response.Sign(a.Identity, request)
	return response.Bytes()
}

func encode(t testing.TB, v any) []byte {
	text, err := json.Marshal(v)
	nodetest.Must(t, err)
	return text
}

func TestPingVerifiesEverything(t *testing.T) {
	server, other := newActor(t), newActor(t)
	honest, altered := encode(t, PingAnswer{server.record}), server.record
	altered.Address = "192.0.2.9:443"

	got, _, err := callerOf(server.answer(Ping, content, honest)).Ping(t.Context(), server.target())
	if err != nil || got != server.record {
		t.Fatalf("got %+v, %v", got, err)
	}
	for want, answer := range map[string][]byte{
		"shorter than its header": []byte("Too Many Requests"),
		"answered by":             other.answer(Ping, content, honest),
		"response's signature":    server.answer(Ping, wire.Hash{}, honest),
		"got Bootstrap":           server.answer(Bootstrap, content, honest),
		"sent the record of":      server.answer(Ping, content, encode(t, PingAnswer{other.record})),
		"record's signature":      server.answer(Ping, content, encode(t, PingAnswer{altered})),
		"past the limit":          server.answer(Ping, content, make([]byte, 1<<20)),
		`refused: "\x1b[2J"`:      server.answer(Error, content, encode(t, Failure{Message: "\x1b[2J"})),
	} {
		if _, _, err := callerOf(answer).Ping(t.Context(), server.target()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBootstrapIsBoundedAndNeedsAnIdentity(t *testing.T) {
	server := newActor(t)
	caller := callerOf(server.answer(Bootstrap, content, encode(t, BootstrapAnswer{slices.Repeat([]peer.Record{server.record}, 50)})))
	target, records, err := caller.Bootstrap(t.Context(), address)
	if err != nil || target != server.target() || len(records) != BootstrapPeers {
		t.Errorf("got %v, %d records, %v", target, len(records), err)
	}
	caller.Rules.IdentityBits = 32
	if _, _, err := caller.Bootstrap(t.Context(), address); err == nil {
		t.Error("a cheap identity was accepted")
	}
}

func TestSilentServerTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if _, _, err := callerOf(nil).Bootstrap(t.Context(), address); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestHTTPSLimitsTheResponse(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 100)) }))
	defer server.Close()
	transport := NewHTTPS(nil)
	defer transport.Close()
	for limit, fits := range map[int]bool{99: false, 100: true} {
		_, _, err := transport.Exchange(t.Context(), netip.MustParseAddrPort(server.Listener.Addr().String()), nil, limit)
		if (err == nil) != fits {
			t.Errorf("limit %d: got %v", limit, err)
		}
	}
}

func FuzzAnswers(f *testing.F) {
	server := newActor(f)
	f.Add(encode(f, PingAnswer{server.record}))
	f.Add(encode(f, BootstrapAnswer{[]peer.Record{server.record}}))
	f.Add(encode(f, Failure{Message: "no"}))
	f.Fuzz(func(t *testing.T, payload []byte) {
		for _, kind := range []Kind{Error, Ping, Bootstrap} {
			caller := callerOf(server.answer(kind, content, payload))
			if record, _, err := caller.Ping(t.Context(), server.target()); err == nil && (kind != Ping || record.ID != server.ID) {
				t.Errorf("%v answered a ping with %+v", kind, record)
			}
			if _, records, _ := caller.Bootstrap(t.Context(), address); len(records) > BootstrapPeers {
				t.Errorf("%d records", len(records))
			}
		}
	})
}
