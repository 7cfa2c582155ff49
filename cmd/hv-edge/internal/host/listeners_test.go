package host

import (
	"net"
	"os"
	"slices"
	"testing"
)

func TestListenersIncludeThisProcess(t *testing.T) {
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer udp.Close()
	all, err := Listeners()
	for protocol, addr := range map[string]net.Addr{"TCP": tcp.Addr(), "UDP": udp.LocalAddr()} {
		if !slices.ContainsFunc(all, func(l Listener) bool {
			return l.Protocol == protocol && l.Addr.String() == addr.String() && l.PID == os.Getpid() && l.Program != ""
		}) {
			t.Errorf("%s %v is not in %v (%v)", protocol, addr, all, err)
		}
	}
}
