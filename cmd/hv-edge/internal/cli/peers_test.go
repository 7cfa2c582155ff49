package cli

import (
	"bufio"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node"
)

func TestPeersTable(t *testing.T) {
	var text strings.Builder
	a := &app{out: bufio.NewWriter(&text)}
	address, seen := netip.MustParseAddrPort("192.0.2.1:443"), time.Now().Add(-2*time.Hour)
	a.printPeers([]node.Peer{
		{
			Rank: 1, ID: strings.Repeat("a", 64), Address: address, Verdict: "clean", LastSeen: seen, Preferred: true, Confidence: 0.9,
			MeasuredMillis: new(1.0), PredictedMillis: new(2.0), KernelRTTMillis: new(3.0), AppRTTMillis: new(4.0),
		},
		{Rank: 2, ID: strings.Repeat("b", 64), Address: address, Verdict: "unknown", LastSeen: seen, Demoted: true, Reason: "slow\x1b"},
	})
	if err := a.out.Flush(); err != nil {
		t.Fatal(err)
	}
	want := "RANK ID ADDRESS VERDICT MEASURED PREDICTED KERNEL RTT APP RTT CONFIDENCE SEEN NOTE " +
		"1 aaaaaaaaaaaa 192.0.2.1:443 clean 1.0 ms 2.0 ms 3.0 ms 4.0 ms 90% 2h preferred " +
		"2 bbbbbbbbbbbb 192.0.2.1:443 unknown - - - - 0% 2h demoted: slow\ufffd"
	if got := strings.Join(strings.Fields(text.String()), " "); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
