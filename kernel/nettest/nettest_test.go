package nettest

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestIsolatedProcessSeesOnlyLoopback(t *testing.T) {
	Require(t)
	interfaces, err := net.Interfaces()
	must(t, err)
	for _, i := range interfaces {
		if up := i.Flags&net.FlagUp != 0; up != (i.Name == "lo") {
			t.Errorf("%s: up = %v", i.Name, up)
		}
	}
}

func TestJoinedNamespacesTalk(t *testing.T) {
	Require(t, "cat")
	server, client := TempNamespace(t), TempNamespace(t)
	p := netip.MustParsePrefix
	must(t, Join(
		End{server, "uplink", []netip.Prefix{p("192.0.2.1/24"), p("2001:db8::1/64")}},
		End{client, "eth0", []netip.Prefix{p("192.0.2.2/24"), p("192.0.2.3/24"), p("2001:db8::2/64"), p("2001:db8::3/64")}},
	))
	for source, target := range map[string]string{"192.0.2.3": "192.0.2.1:80", "2001:db8::2": "[2001:db8::1]:80"} {
		var listener net.Listener
		must(t, server.Do(func() (err error) {
			listener, err = net.Listen("tcp", target)
			return err
		}))
		defer listener.Close()
		conn, err := client.Dialer(netip.MustParseAddr(source))(t.Context(), "tcp", target)
		must(t, err)
		defer conn.Close()
		accepted, err := listener.Accept()
		must(t, err)
		defer accepted.Close()
		if got := accepted.RemoteAddr().(*net.TCPAddr).IP.String(); got != source {
			t.Errorf("connection came from %s, want %s", got, source)
		}
	}
	if out, err := server.Output("cat", "/proc/net/dev"); err != nil || !strings.Contains(out, "uplink") {
		t.Errorf("a command in the namespace saw %q, %v", out, err)
	}
}

func TestTempBPF(t *testing.T) {
	var fs unix.Statfs_t
	must(t, unix.Statfs(TempBPF(t), &fs))
	if fs.Type != unix.BPF_FS_MAGIC {
		t.Errorf("file system type = %#x", fs.Type)
	}
}

type outcome struct {
	testing.TB
	got string
}

func (o *outcome) Skipf(string, ...any)  { o.got = "skip" }
func (o *outcome) Fatalf(string, ...any) { o.got = "fail" }

func TestSkipIsFailureInCI(t *testing.T) {
	for ci, want := range map[string]string{"": "skip", "true": "fail"} {
		t.Setenv("CI", ci)
		o := &outcome{TB: t}
		SkipOn(o, errors.New("missing"))
		if o.got != want {
			t.Errorf("CI=%q: got %q, want %q", ci, o.got, want)
		}
	}
}
