package web

import (
	"crypto/tls"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func TestAbandonedHandshakesCountOnlyInAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, drain, func(l *limits.Limits, _ *limits.Host) { l.Lenient, l.AttemptsPerSource = true, 10_000 })
		// Each distrusts the certificate, as a browser does at its warning.
		abandon := func(from netip.Addr, times int) (banned bool) {
			for range times {
				conn := r.dialFrom(from)
				_ = tls.Client(conn, &tls.Config{ServerName: "example.org"}).Handshake()
				conn.Close()
				synctest.Wait()
			}
			banned, _ = r.bans.Blocks(time.Now(), from)
			return banned
		}
		if abandon(visitor, 100) {
			t.Error("it is banned on a quiet host")
		}
		if !abandon(netip.MustParseAddr("203.0.113.1"), abandonedPerSecond) {
			t.Error("a flood earns no ban")
		}
		if scarce, _ := r.Pressure(time.Now()); !slices.Contains(scarce, "handshakes") || abandon(visitor, 12) {
			t.Errorf("scarce: %v; or a page's worth of handshakes is banned during the flood", scarce)
		}
	})
}
