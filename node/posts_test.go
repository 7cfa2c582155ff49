package node_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node"
	"github.com/hv-edge/hv-edge/node/client"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

func TestAReportedReplyIsListedAndTakenDown(t *testing.T) {
	h := start(t, node.Config{})
	n, ctx := h.node.Load(), t.Context()
	read := func(name string) (*client.Client, []client.Post) {
		c, err := client.New(client.Config{Bootstrap: []netip.AddrPort{h.config.Address}})
		nodetest.Must(t, err)
		t.Cleanup(func() { nodetest.Must(t, c.Close()) })
		timeline, err := client.ParseTimeline(name)
		nodetest.Must(t, err)
		var posts []client.Post
		for p, err := range c.Read(ctx, timeline, time.Now().Add(-time.Minute)) {
			nodetest.Must(t, err)
			posts = append(posts, p)
		}
		return c, posts
	}
	alice, _ := read("#topic")
	parent, err := alice.Post(ctx, client.HTML("about #topic"))
	nodetest.Must(t, err)
	bob, found := read("#topic")
	reply, err := bob.Post(ctx, found[0].Reply()+"buy this")
	nodetest.Must(t, err)
	const spam = 106
	carol, found := read("replies:" + parent.ID)
	_, err = carol.React(ctx, found[0], spam)
	nodetest.Must(t, err)

	listed, err := n.Posts(ctx, node.PostQuery{Reported: true, Limit: 10})
	if err != nil || len(listed) != 1 {
		t.Fatalf("got %+v, %v", listed, err)
	}
	if p := listed[0]; p.PostID != reply.ID || p.ClientID != reply.Author || p.Timeline != "replies:"+parent.ID || p.Reports[0].Type != spam || !strings.Contains(p.Text, "buy this") {
		t.Errorf("got %+v", p)
	}
	if _, removed, err := n.TakeDown(ctx, reply.ID[:12], ""); removed != 2 || err != nil {
		t.Errorf("removed %d, %v", removed, err)
	}
	if _, found = read("replies:" + parent.ID); len(found) != 0 || n.Status().Store.Posts != 2 {
		t.Errorf("readers find %v, and the store has %+v", found, n.Status().Store)
	}
}
