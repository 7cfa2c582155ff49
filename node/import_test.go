package node_test

import (
	"os"
	"testing"

	"github.com/hv-edge/hv-edge/node"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
)

func TestImportTakesOnlyVotesWithRealWork(t *testing.T) {
	dir, err := node.ReadStockDir(t.Context(), nodetest.Testdata(t, "stock/server"), node.Dev)
	nodetest.Must(t, err)
	encoded, err := os.ReadFile(dir.Bundles[0])
	nodetest.Must(t, err)
	b, err := post.ParseBundle(encoded)
	nodetest.Must(t, err)
	vote := post.MineFeedback(post.FeedbackKey{Post: b.IDs[0], Type: 1}, 16)
	forged := post.Feedback{FeedbackKey: post.FeedbackKey{Post: b.IDs[0], Type: 2}, Bits: 255}
	encoded = append(encoded, post.EncodeFeedback(vote, forged)...)

	n := start(t, node.Config{}).node.Load()
	if _, err := n.ImportBundle(encoded[:len(encoded)-1]); err == nil || n.Status().Store.Posts != 0 {
		t.Errorf("a record that is cut short: %v, and the store has %+v", err, n.Status().Store)
	}
	if _, err := n.ImportBundle(encoded); err != nil || n.Status().Store.Feedback != 1 {
		t.Errorf("%v, and the store has %+v", err, n.Status().Store)
	}
}
