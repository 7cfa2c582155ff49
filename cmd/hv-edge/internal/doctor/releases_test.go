package doctor

import (
	"slices"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/node"
)

func TestReleasesFollowThePeers(t *testing.T) {
	for _, c := range []struct {
		version int
		node    node.Status
		remedy  string
	}{
		{1, node.Status{StockPeersV1: 3, StockPeersV2: 1, Certified: true}, ""},
		{1, node.Status{StockPeersV1: 1, StockPeersV2: 3}, "response_version = 2"},
		{2, node.Status{StockPeersV1: 3}, "response_version = 1"},
		{2, node.Status{StockPeersV2: 3}, "ACME"},
	} {
		f := suitableHost(t)
		f.serve("native", "eth0 (native)")
		f.Config.Node.ResponseVersion, f.Daemon.Node = c.version, &c.node
		found := f.Check()
		got := found[slices.IndexFunc(found, func(f Finding) bool { return f.Check == "releases" })]
		if (got.Level == OK) != (c.remedy == "") || !strings.Contains(got.Remedy, c.remedy) || !strings.Contains(got.Detail, "1.0.8") {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}
