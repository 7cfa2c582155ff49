package listener

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestBindWaitsBrieflyForAPortThatIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, err := Bind(netip.MustParseAddrPort("127.0.0.1:0"), "4")
		if err != nil {
			t.Fatal(err)
		}
		if _, err := Bind(old.Addr, "4"); !errors.Is(err, syscall.EADDRINUSE) {
			t.Fatalf("a port that stays in use gave %v", err)
		}
		time.AfterFunc(time.Second, old.Close)
		next, err := Bind(old.Addr, "4")
		if err != nil {
			t.Fatalf("a port that came free gave %v", err)
		}
		next.Close()
	})
}
