package kernel

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/tcpinfo"
)

// connection opens one from the gateway, and returns both its ends.
func (r *rig) connection(network string, f family, port uint16) (client net.Conn, server *net.TCPConn) {
	r.Helper()
	var listener *net.TCPListener
	r.must(r.host.Do(func() (err error) {
		listener, err = net.ListenTCP(network, &net.TCPAddr{Port: int(port)})
		return err
	}))
	defer listener.Close()
	client, err := r.outside.Dialer(netip.Addr{})(r.Context(), "tcp", netip.AddrPortFrom(f.host.Addr(), port).String())
	r.must(err)
	server, err = listener.AcceptTCP()
	r.must(err)
	r.Cleanup(func() { client.Close(); server.Close() })
	r.must(errors.Join(client.SetDeadline(time.Now().Add(patience)), server.SetDeadline(time.Now().Add(patience))))
	return client, server
}

func (r *rig) sockets(ports ...uint16) (found []Socket) {
	r.Helper()
	r.asService(nil, func() {
		var err error
		if found, err = Sockets(ports); err != nil {
			r.Error(err)
		}
	})
	return found
}

func TestSocketsAreListedAndDestroyed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		network string
		family  family
	}{"IPv4": {"tcp4", families[0]}, "mapped": {"tcp", families[0]}, "IPv6": {"tcp", families[1]}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Nftables)
			client, server := r.connection(c.network, c.family, guardedPort)
			r.connection(c.network, c.family, otherPort)
			_, closed := r.connection(c.network, c.family, sshPort)
			_, err := client.Write([]byte("hello"))
			// Close alone sends nothing while another test's forked child holds the descriptor.
			r.must(errors.Join(err, closed.CloseWrite(), closed.Close()))
			_, err = io.ReadFull(server, make([]byte, 5))
			r.must(err)

			var many []uint16
			for port := range uint16(2500) {
				many = append(many, port)
			}
			found := r.sockets(append(many, guardedPort)...)
			if len(found) != 1 || len(r.sockets(guardedPort, otherPort)) != 2 || len(r.sockets()) != 0 {
				t.Fatalf("found %+v", found)
			}
			s := found[0]
			own, err := tcpinfo.Read(server)
			r.must(err)
			if s.Remote.String() != client.LocalAddr().String() || s.Local.String() != client.RemoteAddr().String() ||
				s.Cookie == 0 || s.Info.BytesReceived != 5 || s.Info.MinRTT != own.MinRTT || s.Info.RTT == 0 {
				t.Errorf("socket = %+v, and its owner sees %+v", s, own)
			}

			r.asService(nil, func() { err = DestroySockets(found) })
			if err == nil || !strings.Contains(err.Error(), "CAP_NET_ADMIN") {
				t.Errorf("without privilege: %v", err)
			}
			r.asService([]int{unix.CAP_NET_ADMIN}, func() { err = DestroySockets(append(found, s)) })
			r.must(err)
			if _, err := client.Read(make([]byte, 1)); !errors.Is(err, unix.ECONNRESET) {
				t.Errorf("the client read %v", err)
			}
			if left := r.sockets(guardedPort, otherPort); len(left) != 1 || left[0].Local.Port() != otherPort {
				t.Errorf("left: %+v", left)
			}
		})
	}
}

func TestReadIpset(t *testing.T) {
	t.Parallel()
	r := newRig(t, Ipset)
	for _, command := range []string{
		"create hosts hash:ip timeout 300 counters comment", "add hosts 192.0.2.7 comment x", "add hosts 192.0.2.8 timeout 0",
		"create masked hash:ip family inet6 netmask 64", "add masked 2001:db8::7",
		"create nets hash:net", "add nets 10.0.0.0/8", "add nets 10.0.0.0/9 nomatch", "add nets 192.0.2.1",
		"create pairs hash:ip,port", "create empty hash:ip",
	} {
		r.exec("ipset", strings.Fields(command)...)
	}
	read := func(name string, most int) (entries []Entry, err error) {
		r.asService([]int{unix.CAP_NET_ADMIN}, func() { entries, err = ReadIpset(name, most) })
		slices.SortFunc(entries, func(a, b Entry) int { return a.Prefix.Addr().Compare(b.Prefix.Addr()) })
		return entries, err
	}
	for name, want := range map[string][]Entry{
		"hosts":  {{Prefix: prefix("192.0.2.7/32"), Expires: time.Now().Add(300 * time.Second)}, {Prefix: prefix("192.0.2.8/32")}},
		"masked": {{Prefix: prefix("2001:db8::/64")}},
		"nets":   {{Prefix: prefix("10.128.0.0/9")}, {Prefix: prefix("192.0.2.1/32")}},
		"empty":  nil,
	} {
		got, err := read(name, 2)
		if err != nil || !slices.EqualFunc(got, want, func(a, b Entry) bool { return a.Prefix == b.Prefix && a.Expires.Sub(b.Expires).Abs() < patience }) {
			t.Errorf("%s = %v, %v; want %v", name, got, err, want)
		}
	}
	for name, want := range map[string]string{"hosts": "it has 2 entries", "pairs": "hash:ip,port", "absent": "no such set", "": "cannot name"} {
		if _, err := read(name, 1); err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, fs.ErrNotExist) != (name == "absent") {
			t.Errorf("%q: %v, want %q", name, err, want)
		}
	}
}
