package e2e

import (
	"fmt"
	"slices"
	"testing"
)

type nodeStatus struct {
	Node struct {
		Peers int
		Store struct{ Posts int }
	}
}

// A post outlives every process that first stored it.
func TestSixNodesPostKillHealRead(t *testing.T) {
	if testing.Short() {
		t.Skip("runs no code under the race detector")
	}
	l := newLab(t)
	address := map[*rig]string{}
	var nodes []*rig
	for i := range 6 {
		listen := fmt.Sprintf("127.0.0.1:%d", 8001+i)
		r := install(t, l, fmt.Sprintf("listen = %q\n", listen))
		var flags []string
		for _, earlier := range nodes {
			flags = append(flags, "--bootstrap", address[earlier])
		}
		check(t, r.Start(flags...))
		nodes, address[r] = append(nodes, r), listen
	}
	for _, r := range nodes {
		r.eventually("each node knows the other five", func() bool { return query[nodeStatus](r, "status").Node.Peers == 5 })
	}
	holders := func() []*rig {
		return slices.DeleteFunc(slices.Clone(nodes), func(r *rig) bool { return query[nodeStatus](r, "status").Node.Store.Posts == 0 })
	}
	type post struct {
		PostID   string `json:"post_id"`
		ClientID string `json:"client_id"`
		HTML     string `json:"html"`
	}
	sent := query[post](nodes[0], "client post survivor")
	sent.HTML = "survivor"
	reads := func() bool {
		// A new reader each time, with no memory of servers or posts.
		return slices.Equal(query[[]post](install(t, l, ""), "client read "+sent.ClientID+" --since 1m --bootstrap "+address[nodes[0]]), []post{sent})
	}
	kill := func(victims ...*rig) {
		for _, r := range victims {
			r.Kill()
		}
		nodes = slices.DeleteFunc(nodes, func(r *rig) bool { return slices.Contains(victims, r) })
	}

	first := holders()
	if len(first) != 3 {
		t.Fatalf("%d nodes hold the post, want 3", len(first))
	}
	kill(first[:2]...)
	nodes[0].eventually("the post has three copies again, unread", func() bool { return len(holders()) == 3 })
	kill(first[2])
	if !reads() {
		t.Error("the healed copies are not served")
	}
}
