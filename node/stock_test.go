package node

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/clock"
	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/identity"
	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
)

// recording is traffic of the stock software; see testdata/stock/README.md.
type recording struct {
	Network Network
	Servers map[string]struct {
		Address  netip.AddrPort
		Identity nodetest.Hex
	}
	Steps []struct {
		Name      string
		Exchanges []exchange
	}
}

// exchange serves as the clock and the transport of its own moment.
type exchange struct {
	clock.Real
	Server            string
	Millis            int64 `json:"time_millis"`
	Request, Response []byte
}

func (e *exchange) Now() time.Time { return time.UnixMilli(e.Millis) }

func (e *exchange) Exchange(context.Context, netip.AddrPort, []byte, int) ([]byte, error) {
	return e.Response, nil
}

func loadRecording(t *testing.T, name string) (r recording) {
	file, err := os.Open("testdata/stock/" + name + ".json.gz")
	nodetest.Must(t, err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	nodetest.Must(t, err)
	nodetest.Must(t, json.NewDecoder(text).Decode(&r))
	return r
}

// standIn opens a node with a recorded server's identity.
func (r recording) standIn(t *testing.T, name string) *Node {
	config := Config{Network: r.Network, StateDir: t.TempDir(), Address: r.Servers[name].Address}
	own, err := identity.ParseStock(r.Servers[name].Identity, 0)
	nodetest.Must(t, err)
	nodetest.Must(t, os.Mkdir(config.dir(), 0o700))
	nodetest.Must(t, own.Save(config.identityPath()))
	n, err := Open(config)
	nodetest.Must(t, err)
	t.Cleanup(func() { nodetest.Must(t, n.Close()) })
	return n
}

func TestStockTraffic(t *testing.T) {
	for _, name := range []string{"dev", "main", "overflow"} {
		t.Run(name, func(t *testing.T) {
			r := loadRecording(t, name)
			nodes := map[string]*Node{}
			for server := range r.Servers {
				nodes[server] = r.standIn(t, server)
			}
			count := 0
			for _, step := range r.Steps {
				for _, e := range step.Exchanges {
					replayRequest(t, step.Name, nodes[e.Server], &e)
					replayResponse(t, nodes[e.Server], &e)
					count++
				}
			}
			if count == 0 {
				t.Error("the recording is empty")
			}
			t.Logf("%d exchanges", count)
		})
	}
}

// Every stock request is honest, and gets the identity and signature that the
// stock server gave it.
func replayRequest(t *testing.T, step string, n *Node, e *exchange) {
	n.member.Load().Server.Clock = e
	w := httptest.NewRecorder()
	n.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(e.Request)))
	if verdict := w.Header().Get("Hv-Verdict"); verdict != "paid" {
		t.Fatalf("%s, kind %d: verdict %q: %s", step, e.Request[2], verdict, w.Body)
	}
	ours, err := envelope.ParseResponse(w.Body.Bytes())
	nodetest.Must(t, err)
	theirs, err := envelope.ParseResponse(e.Response)
	nodetest.Must(t, err)
	if ours.Version != theirs.Version || ours.From != theirs.From || ours.Signature != theirs.Signature {
		t.Errorf("%s: got %+v, want %+v", step, ours, theirs)
	}
}

// Our caller accepts the stock answers to the calls that it makes.
func replayResponse(t *testing.T, n *Node, e *exchange) {
	own := n.member.Load().Server.Identity
	caller := rpc.Caller{Rules: network.Dev, Clock: e, Transport: e} // dev, to spare the work
	switch envelope.Kind(e.Request[2]) {
	case envelope.Ping:
		_, _, err := caller.Ping(t.Context(), rpc.Target{ID: own.ID, Server: own.Server})
		nodetest.Must(t, err)
	case envelope.Bootstrap:
		target, records, err := caller.Bootstrap(t.Context(), n.config.Address)
		if err != nil || target.ID != own.ID || len(records) == 0 {
			t.Fatalf("got %v, %d records, %v", target.ID, len(records), err)
		}
		for _, record := range records {
			nodetest.Must(t, record.Verify(n.rules, e.Now()))
		}
	}
}
