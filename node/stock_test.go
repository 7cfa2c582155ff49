package node

import (
	"bytes"
	"context"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/member"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// recording is traffic of the stock software; see testdata/stock/README.md.
type recording struct {
	Network Network
	Servers map[string]struct {
		Address  netip.AddrPort
		Identity nodetest.Hex
	}
	Steps []step
}

type step struct {
	Name      string
	Exchanges []exchange
}

// exchange is one recorded call. As a transport, it returns the recorded response.
type exchange struct {
	Server            string
	Millis            int64 `json:"time_millis"`
	Request, Response []byte
}

func (e *exchange) Exchange(context.Context, netip.AddrPort, []byte, int) ([]byte, bool, error) {
	return e.Response, false, nil
}

func loadRecording(t *testing.T, name string) (r recording) {
	nodetest.DecodeRecording(t, name, &r)
	return r
}

// replica returns an empty server with a recorded one's identity.
func (r recording) replica(t *testing.T, name string) *member.Member {
	rules, err := wire.RulesOf(string(r.Network))
	nodetest.Must(t, err)
	own, err := peer.ParseStockIdentity(r.Servers[name].Identity, 0)
	nodetest.Must(t, err)
	logger := slog.New(slog.NewTextHandler(t.Output(), nil))
	state, err := member.OpenState(member.StateConfig{Rules: rules, Dir: t.TempDir(), Logger: logger, Volatile: true})
	nodetest.Must(t, err)
	t.Cleanup(func() { nodetest.Must(t, state.Close()) })
	return member.New(member.Config{
		Rules: rules, State: state, Identity: own, Profile: peer.Profile{Address: r.Servers[name].Address}, Logger: logger,
	})
}

// departures are where we mean to answer otherwise, by step and kind: the stock
// server's answer begins with the first text, and ours with the second.
var departures = map[string][2]string{
	// It caches its own bundles, empty ones too, and then serves them twice.
	"dev: hashtag hit 9, CachePostBundle":       {`{"accepted":true}`, `{"accepted":false}`},
	"dev: read cached hashtag, CachePostBundle": {`{"accepted":true}`, `{"accepted":false}`},
	"dev: feedback hit 9, CacheFeedback":        {`{"accepted":true}`, `{"accepted":false}`},
	"dev: stranger's reply, SubmitPostClaim":    {"error", "token"},
}

func TestStockTraffic(t *testing.T) {
	unused := maps.Clone(departures)
	for _, name := range []string{"dev", "main", "overflow"} {
		synctest.Test(t, func(t *testing.T) { replayRecording(t, name, unused) })
	}
	if len(unused) > 0 {
		t.Errorf("departures that did not happen: %v", unused)
	}
}

func replayRecording(t *testing.T, name string, unused map[string][2]string) {
	r := loadRecording(t, name)
	first := slices.IndexFunc(r.Steps, func(s step) bool { return len(s.Exchanges) > 0 })
	time.Sleep(time.Until(time.UnixMilli(r.Steps[first].Exchanges[0].Millis).Add(-time.Minute)))
	servers := map[string]*member.Member{}
	for server := range r.Servers {
		servers[server] = r.replica(t, server)
	}
	for _, step := range r.Steps {
		for _, e := range step.Exchanges {
			where := name + ": " + step.Name + ", " + rpc.Kind(e.Request[2]).String()
			theirs, ours := replayRequest(t, where, servers[e.Server], &e)
			if meant, ok := departures[where]; ok && strings.HasPrefix(theirs, meant[0]) && strings.HasPrefix(ours, meant[1]) {
				delete(unused, where)
			} else if ours != theirs {
				t.Errorf("%s:\n got %s\nwant %s", where, ours, theirs)
			}
			replayResponse(t, servers[e.Server], &e)
		}
	}
}

// replayRequest returns the gist of both answers. Every stock request is honest,
// and gets the identity and signature that the stock server gave it.
func replayRequest(t *testing.T, where string, s *member.Member, e *exchange) (string, string) {
	theirs, err := rpc.ParseResponse(e.Response)
	nodetest.Must(t, err)
	at := time.UnixMilli(e.Millis)
	if theirs.Kind == rpc.GetPostBundle || theirs.Kind == rpc.GetFeedback {
		// An upload will bring back the stock token, so ours must expire with it.
		if invite := decode(t, message.ParseGetAnswer, payloadOf(t, theirs)).Token; invite != nil {
			at = time.UnixMilli(int64(invite.Expires)).Add(-30 * time.Second)
		}
	}
	time.Sleep(time.Until(at))
	w := httptest.NewRecorder()
	s.Server.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(e.Request)))
	if verdict := w.Header().Get("Hv-Verdict"); verdict != "paid" {
		t.Fatalf("%s: verdict %q: %s", where, verdict, w.Body)
	}
	ours, err := rpc.ParseResponse(w.Body.Bytes())
	nodetest.Must(t, err)
	if ours.Version != theirs.Version || ours.From != theirs.From || ours.Signature != theirs.Signature {
		t.Errorf("%s: got %+v, want %+v", where, ours, theirs)
	}
	return gist(t, theirs), gist(t, ours)
}

// Our caller accepts the stock answers to the calls that it makes.
func replayResponse(t *testing.T, s *member.Member, e *exchange) {
	own := s.Server.Identity
	caller := rpc.Caller{Rules: wire.Dev, Transport: e} // dev, to spare the work
	switch rpc.Kind(e.Request[2]) {
	case rpc.Ping:
		_, _, err := caller.Ping(t.Context(), rpc.Target{ID: own.ID, Server: own.Server})
		nodetest.Must(t, err)
	case rpc.Bootstrap:
		target, records, err := caller.Bootstrap(t.Context(), netip.AddrPort{})
		if err != nil || target.ID != own.ID || len(records) == 0 {
			t.Fatalf("got %v, %d records, %v", target.ID, len(records), err)
		}
		for _, record := range records {
			nodetest.Must(t, record.Verify(s.Server.Rules, time.Now()))
		}
	}
}
