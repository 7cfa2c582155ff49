package node_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node"
	"github.com/hv-edge/hv-edge/node/client"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var somewhere = netip.MustParseAddrPort("192.0.2.1:443")

func open(t *testing.T, config node.Config) *node.Node {
	t.Helper()
	n, err := node.Open(config)
	nodetest.Must(t, err)
	t.Cleanup(func() { nodetest.Must(t, n.Close()) })
	return n
}

// host is a node behind TLS on loopback.
type host struct {
	config   node.Config
	node     atomic.Pointer[node.Node]
	requests atomic.Int32
	last     atomic.Pointer[[]byte]
}

func start(t *testing.T, config node.Config) *host {
	h := &host{config: config}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		h.last.Store(&body)
		h.requests.Add(1)
		h.node.Load().ServeHTTP(w, r)
	}))
	h.config.StateDir, h.config.Address = t.TempDir(), netip.MustParseAddrPort(server.Listener.Addr().String())
	h.node.Store(open(t, h.config))
	server.StartTLS()

	var running sync.WaitGroup
	running.Go(func() {
		if err := h.node.Load().Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
	t.Cleanup(server.Close)
	return h
}

func newClient(t *testing.T) *client.Client {
	c, err := client.New(client.Config{})
	nodetest.Must(t, err)
	t.Cleanup(func() { nodetest.Must(t, c.Close()) })
	return c
}

func newCaller(t *testing.T) *rpc.Caller {
	transport := rpc.NewHTTPS(nil)
	t.Cleanup(transport.Close)
	return &rpc.Caller{Rules: wire.Dev, Transport: transport}
}

func TestPing(t *testing.T) {
	for _, version := range []int{0, 1, 2} {
		h, c := start(t, node.Config{ResponseVersion: version, Version: "v1.2.3"}), newClient(t)
		for range 3 {
			pong, err := c.Ping(t.Context(), h.config.Address)
			nodetest.Must(t, err)
			if pong.ID != h.node.Load().Status().ID || pong.Address != h.config.Address.String() || pong.Version != "v1.2.3" || pong.RTT <= 0 {
				t.Errorf("got %+v", pong)
			}
		}
		if got := h.requests.Load(); got != 4 {
			t.Errorf("%d requests, want a bootstrap and three pings", got)
		}
	}
}

func TestPingTakesNoPayload(t *testing.T) {
	h, caller := start(t, node.Config{}), newCaller(t)
	target, _, err := caller.Bootstrap(t.Context(), h.config.Address)
	nodetest.Must(t, err)
	for payload, accepted := range map[string]bool{"": true, "{ }\n": true, `{"a":1}`: false, "[]": false} {
		_, err := caller.Call(t.Context(), target, rpc.Request{Kind: rpc.Ping, Payload: []byte(payload), Limit: 1 << 16})
		if (err == nil) != accepted {
			t.Errorf("%q: got %v", payload, err)
		}
	}
}

func TestClientLearnsANewKey(t *testing.T) {
	h, c := start(t, node.Config{}), newClient(t)
	_, err := c.Ping(t.Context(), h.config.Address)
	nodetest.Must(t, err)
	h.node.Store(open(t, node.Config{StateDir: t.TempDir(), Address: h.config.Address}))
	if _, err := c.Ping(t.Context(), h.config.Address); err == nil {
		t.Error("another server answered unnoticed")
	}
	if pong, err := c.Ping(t.Context(), h.config.Address); err != nil || pong.ID != h.node.Load().Status().ID {
		t.Errorf("got %+v, %v", pong, err)
	}
}

func TestPeersSpreadThroughBootstrap(t *testing.T) {
	var seeds []netip.AddrPort
	for want := range 3 {
		h := start(t, node.Config{Bootstrap: seeds})
		for deadline := time.Now().Add(30 * time.Second); h.node.Load().Status().Peers != want; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("got %+v, want %d peers", h.node.Load().Status(), want)
			}
		}
		if peers := h.node.Load().Peers(); want == 1 && (peers[0].Address != seeds[0] || peers[0].LastSeen.IsZero() || peers[0].Score <= 0) {
			t.Errorf("got %+v", peers)
		}
		seeds = []netip.AddrPort{h.config.Address}
	}
}

func TestRestartKeepsIdentityAndSpentWork(t *testing.T) {
	h := start(t, node.Config{})
	_, _, err := newCaller(t).Bootstrap(t.Context(), h.config.Address)
	nodetest.Must(t, err)

	copied := h.config
	copied.StateDir = t.TempDir()
	nodetest.Must(t, os.CopyFS(copied.StateDir, os.DirFS(h.config.StateDir))) // without Close, as after a kill
	restarted := open(t, copied)
	w := httptest.NewRecorder()
	restarted.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(*h.last.Load())))
	if verdict := w.Header().Get("Hv-Verdict"); verdict != `bad; reason="replayed work"` || restarted.Status().ID != h.node.Load().Status().ID {
		t.Errorf("verdict %q, status %+v", verdict, restarted.Status())
	}
}

func TestMiningNodeScoresNoOne(t *testing.T) {
	n := open(t, node.Config{Network: node.Main, StateDir: t.TempDir(), Address: somewhere})
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	nodetest.Must(t, n.Run(ctx))

	w := httptest.NewRecorder()
	n.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader("garbage")))
	if w.Code != http.StatusServiceUnavailable || w.Header().Get("Hv-Verdict") != "" || n.Status().Ready {
		t.Errorf("got %d, %v, %+v", w.Code, w.Header(), n.Status())
	}
}

func TestDamagedIdentityStopsStartUp(t *testing.T) {
	for _, name := range []node.Network{node.Dev, node.Main} {
		dir := t.TempDir()
		path := filepath.Join(dir, string(name), "identity")
		nodetest.Must(t, os.Mkdir(filepath.Dir(path), 0o700))
		nodetest.Must(t, os.WriteFile(path, []byte("precious"), 0o600))
		if _, err := node.Open(node.Config{Network: name, StateDir: dir, Address: somewhere}); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v", name, err)
		}
		if content, err := os.ReadFile(path); err != nil || string(content) != "precious" {
			t.Errorf("%s: the file now holds %q, %v", name, content, err)
		}
	}
}

func TestBadConfigIsNamed(t *testing.T) {
	dir := t.TempDir()
	for want, config := range map[string]node.Config{
		`unknown network "test"`: {StateDir: dir, Address: somewhere, Network: "test"},
		"response version 3":     {StateDir: dir, Address: somewhere, ResponseVersion: 3},
		"printable":              {StateDir: dir, Address: somewhere, Version: "1\n"},
		"cannot bootstrap":       {StateDir: dir, Address: somewhere, Bootstrap: []netip.AddrPort{{}}},
		"cannot be negative":     {StateDir: dir, Address: somewhere, QuotaBytes: -1},
		"cannot announce":        {StateDir: dir},
		"state directory":        {Address: somewhere},
	} {
		if _, err := node.Open(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if files, err := os.ReadDir(dir); err != nil || len(files) != 0 {
		t.Errorf("left behind %v, %v", files, err)
	}
}
