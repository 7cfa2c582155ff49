package doctor

import (
	"fmt"

	"github.com/hv-edge/hv-edge/node"
)

// checkReleases says which stock software can talk to the node. A client's request does not show which response it reads.
func (c *checker) checkReleases() {
	if !c.Config.RunsNode() {
		return
	}
	var n node.Status
	if c.Daemon != nil && c.Daemon.Node != nil {
		n = *c.Daemon.Node
	}
	peers := map[int]int{1: n.StockPeersV1, 2: n.StockPeersV2}
	sent, other := 1, 2
	detail := "stock clients up to 1.0.8 can read this node; those newer read only response version 2, and cannot"
	if c.Config.Node.ResponseVersion == 2 {
		sent, other = 2, 1
		detail = "stock clients newer than 1.0.8 can read this node; those up to 1.0.8 read only response version 1, and cannot"
	}
	detail += "; a stock server of either kind gets its own version once the node has called it"
	switch {
	case peers[other] > peers[sent]:
		c.report(Warn, "releases", fmt.Sprintf("%s; %d of the %d stock peers use version %d", detail, peers[other], peers[1]+peers[2], other),
			fmt.Sprintf("set response_version = %d under [node], and restart", other))
	case peers[2] > 0 && !n.Certified:
		c.report(Warn, "releases", fmt.Sprintf("%s; %d newer stock peers take no announce without a publicly trusted certificate for the node's IP address", detail, peers[2]),
			"get one by ACME, under [tls]")
	default:
		c.ok("releases", detail)
	}
}
