package daemon

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"time"

	"github.com/hv-edge/hv-edge/node"
)

// The routes for what the node stores, with what they take and give.
const (
	RoutePosts     = "GET /v1/node/posts"      // node.PostQuery; []node.StoredPost
	RouteTakedowns = "GET /v1/node/takedowns"  // []node.Takedown
	RouteTakeDown  = "POST /v1/node/takedowns" // TakedownRequest; TakenDown
	RouteDrained   = "GET /v1/node/drain"      // node.Drain
	RouteDrain     = "POST /v1/node/drain"     // DrainRequest; node.Drain
	RouteImport    = "POST /v1/node/import"    // a stock server's bundle, as JSON bytes; node.Imported
	RouteAdopt     = "POST /v1/node/identity"  // a stock identity, as JSON bytes; whether it is now the node's
	RouteLocate    = "POST /v1/node/locate"    // a list of timelines; Located
	// RouteBackup is a POST because the archive holds private keys.
	RouteBackup = "POST /v1/backup"
)

// maxNodeRequest holds the largest bundle in base64.
const maxNodeRequest = 24 << 20

// TakedownRequest bars an id, or lifts the bar.
type TakedownRequest struct {
	ID     string `json:"id"`
	Reason string `json:"reason"`
	Undo   bool   `json:"undo"`
}

// TakenDown is what a TakedownRequest did.
type TakenDown struct {
	ID      string `json:"id"`
	Removed int    `json:"removed"` // copies of posts
}

// DrainRequest starts a drain, or ends one.
type DrainRequest struct {
	Undo bool `json:"undo"`
}

// Located counts the buckets whose timelines were found, and those still without one.
type Located struct {
	Found int64 `json:"found"`
	Left  int64 `json:"left"`
}

func (w *worker) mountNode(mux *http.ServeMux) {
	n := w.node
	mux.Handle(RoutePeers, jsonHandler(func() []node.Peer {
		if n == nil {
			return []node.Peer{}
		}
		return n.Peers()
	}))
	mux.Handle(RoutePosts, nodeRoute(n, n.Posts))
	mux.Handle(RouteImport, nodeRoute(n, func(_ context.Context, bundle []byte) (node.Imported, error) { return n.ImportBundle(bundle) }))
	mux.Handle(RouteAdopt, nodeRoute(n, func(_ context.Context, stock []byte) (bool, error) {
		return Adopt(node.Config{Network: w.config.Node.Network, StateDir: w.StateDir}, stock)
	}))
	mux.Handle(RouteTakedowns, nodeRoute(n, func(context.Context, struct{}) ([]node.Takedown, error) { return n.Takedowns(), nil }))
	mux.Handle(RouteTakeDown, nodeRoute(n, func(ctx context.Context, asked TakedownRequest) (TakenDown, error) {
		if asked.Undo {
			id, err := n.UndoTakedown(asked.ID)
			return TakenDown{ID: id}, err
		}
		done, removed, err := n.TakeDown(ctx, asked.ID, asked.Reason)
		return TakenDown{done.ID, removed}, err
	}))
	mux.Handle(RouteDrained, nodeRoute(n, func(context.Context, struct{}) (node.Drain, error) { return n.Drain() }))
	mux.Handle(RouteDrain, nodeRoute(n, func(_ context.Context, asked DrainRequest) (node.Drain, error) {
		if asked.Undo {
			n.Rejoin()
		} else if err := n.StartDrain(); err != nil {
			return node.Drain{}, err
		}
		return n.Drain()
	}))
	mux.Handle(RouteLocate, nodeRoute(n, func(ctx context.Context, timelines []string) (Located, error) {
		before := n.Status().Store.Unlocated
		left, err := n.Locate(ctx, timelines)
		return Located{max(0, before-left), left}, err
	}))
}

// Adopt gives a node a stock server's identity, unless it has another.
func Adopt(c node.Config, stock []byte) (adopted bool, err error) {
	file, err := c.IdentityFile()
	if err == nil {
		_, err = file.Import(bytes.NewReader(stock))
	}
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}

func nodeRoute[In, Out any](n *node.Node, do func(context.Context, In) (Out, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var in In
		var out Out
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxNodeRequest)).Decode(&in)
		if n == nil {
			err = errors.New("this daemon guards other servers, and runs no Hashiverse node")
		} else if err == nil || errors.Is(err, io.EOF) {
			out, err = do(r.Context(), in)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
			return
		}
		jsonHandler(func() Out { return out }).ServeHTTP(w, r)
	})
}

// liftDeadlines is for work that takes as long as the store is large.
func liftDeadlines(w http.ResponseWriter) {
	c := http.NewResponseController(w)
	_, _ = c.SetReadDeadline(time.Time{}), c.SetWriteDeadline(time.Time{}) // They fail only if the caller has gone.
}

func nodeProblems(s *node.Status) (problems []string) {
	if s.Store.Problem != "" {
		problems = append(problems, "node: "+s.Store.Problem)
	}
	if s.Isolated != "" {
		problems = append(problems, "bootstrap: "+s.Isolated)
	}
	if s.Drained {
		problems = append(problems, `drained: the node takes no posts; stop it, or rejoin with "hv-edge node drain --undo"`)
	}
	return problems
}

// nodeActivity adds the metrics of what the node serves, heals and evicts.
func (e emitter) nodeActivity(s *node.Status) {
	for kind, count := range s.Calls.All {
		e.counter("node_calls", "Paid calls served.", uint64(count), "kind", kind)
	}
	e.gauge("node_buckets", "Buckets on disk.", float64(s.Store.Buckets))
	e.gauge("node_votes", "Feedback records on disk.", float64(s.Store.Feedback))
	e.gauge("node_file_bytes", "The size of the store's file.", float64(s.Store.FileBytes))
	e.gauge("node_unlocated_buckets", "Buckets that cannot be handed over, since their timeline is not known.", float64(s.Store.Unlocated))
	e.gauge("node_takedowns", "Posts and authors that are barred.", float64(s.Store.Takedowns))
	e.gauge("node_drained", "1 while a drain keeps the node out of the network.", oneIf(s.Drained))
	e.counter("node_evicted_posts", "Posts that the quota removed.", uint64(s.Store.Evicted.Posts))
	e.counter("node_evicted_bytes", "Bytes that the quota removed.", uint64(s.Store.Evicted.Bytes))
	r := s.Repair
	for direction, counts := range map[string][2]int64{"sent": {r.PostsSent, r.VotesSent}, "received": {r.PostsReceived, r.VotesReceived}} {
		e.counter("node_healed_posts", "Posts that heals carried.", uint64(counts[0]), "direction", direction)
		e.counter("node_healed_votes", "Feedback records that heals carried.", uint64(counts[1]), "direction", direction)
	}
	e.counter("node_repair_offers", "Offers of a bucket to its keepers.", uint64(r.Offers))
	e.counter("node_repair_bytes", "Bytes that repair sent and received.", uint64(r.Bytes))
	e.counter("node_handed_over_buckets", "Buckets dropped once three keepers had them.", uint64(r.HandedOver))
	e.gauge("node_repair_waiting_buckets", "Buckets that some keeper lacks, and that are being tried again.", float64(r.Waiting))
	for version, count := range map[string]int{"1": s.StockPeersV1, "2": s.StockPeersV2} {
		e.gauge("node_stock_peers", "Stock servers among the peers.", float64(count), "response_version", version)
	}
}
