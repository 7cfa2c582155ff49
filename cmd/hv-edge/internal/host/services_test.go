package host

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"testing"
)

func TestServersThatOthersCanReachAreOffered(t *testing.T) {
	root := t.TempDir()
	if err := errors.Join(os.MkdirAll(root+"/var/log/nginx", 0o755), os.WriteFile(root+"/var/log/nginx/access.log", nil, 0o644)); err != nil {
		t.Fatal(err)
	}
	tcp := func(addr, program string, pid int) Listener {
		return Listener{Addr: netip.MustParseAddrPort(addr), Protocol: "TCP", Program: program, PID: pid}
	}
	found := Services(root, []Listener{
		tcp("[::]:22", "systemd", 1), tcp("[::]:111", "systemd", 1), tcp("127.0.0.1:25", "master", 2), tcp("[::]:8080", "caddy", 3),
		tcp("0.0.0.0:443", "nginx", 4), tcp("0.0.0.0:80", "nginx", 4), tcp("[::]:80", "nginx", 4), tcp("[::]:81", "nginx", 4),
	}, func(port uint16) bool { return port == 81 })
	const want = "[{ssh [22] sshd } {nginx [80 443] access-log /var/log/nginx/access.log} {caddy [8080]  }]"
	if fmt.Sprint(found) != want {
		t.Errorf("found %v", found)
	}
}
