package daemon

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestMetricsWaitBrieflyForTheirPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, err := listenWhenFree(netip.MustParseAddrPort("127.0.0.1:0"))
		if err != nil {
			t.Fatal(err)
		}
		addr := netip.MustParseAddrPort(old.Addr().String())
		if _, err := listenWhenFree(addr); !errors.Is(err, syscall.EADDRINUSE) {
			t.Fatalf("a port that stays in use gave %v", err)
		}
		time.AfterFunc(time.Second, func() { old.Close() })
		next, err := listenWhenFree(addr)
		if err != nil {
			t.Fatalf("a port that came free gave %v", err)
		}
		next.Close()
	})
}
