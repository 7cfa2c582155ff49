package nettest

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"
)

const patience = 20 * time.Second

// link returns two ends, and a socket on port 53 of the first.
func link(t *testing.T) (server, client End, socket *net.UDPConn) {
	p := netip.MustParsePrefix
	server = End{TempNamespace(t), "eth0", []netip.Prefix{p("192.0.2.1/24"), p("2001:db8::1/64")}}
	client = End{TempNamespace(t), "eth0", []netip.Prefix{p("192.0.2.2/24"), p("2001:db8::2/64")}}
	must(t, server.Namespace.Do(func() (err error) {
		socket, err = net.ListenUDP("udp", &net.UDPAddr{Port: 53})
		return err
	}))
	t.Cleanup(func() { socket.Close() })
	must(t, socket.SetReadDeadline(time.Now().Add(patience)))
	return server, client, socket
}

func TestSlowLink(t *testing.T) {
	const delay, burst = 40 * time.Millisecond, 200
	server, client, socket := link(t)
	link, err := JoinSlow(server, client, Impairment{})
	must(t, err)
	defer link.Close()
	buffer := make([]byte, 16)
	for _, target := range []string{"192.0.2.1:53", "[2001:db8::1]:53"} {
		conn, err := client.Namespace.Dialer(netip.Addr{})(t.Context(), "udp", target)
		must(t, err)
		defer conn.Close()
		must(t, errors.Join(conn.SetReadDeadline(time.Now().Add(patience)), socket.SetReadDeadline(time.Now().Add(patience))))
		link.Set(Impairment{Delay: delay})
		start := time.Now()
		_, err = conn.Write([]byte("ping"))
		must(t, err)
		_, sender, err := socket.ReadFrom(buffer)
		must(t, err)
		_, err = socket.WriteTo([]byte("pong"), sender)
		must(t, err)
		_, err = conn.Read(buffer)
		must(t, err)
		if took := time.Since(start); took < 2*delay {
			t.Errorf("%s: a round trip took %v", target, took)
		}

		for loss, want := range map[float64][2]int{0.5: {70, 130}, 1: {0, 0}} {
			link.Set(Impairment{Loss: loss, Seed: 1})
			for range burst {
				_, err = conn.Write([]byte("x"))
				must(t, err)
			}
			arrived := 0
			for ; ; arrived++ {
				wait := 300 * time.Millisecond
				if arrived < want[0] {
					wait = patience
				}
				must(t, socket.SetReadDeadline(time.Now().Add(wait)))
				if _, err := socket.Read(buffer); errors.Is(err, os.ErrDeadlineExceeded) {
					break
				}
			}
			if arrived < want[0] || arrived > want[1] {
				t.Errorf("%s: %d of %d arrived at a loss of %v", target, arrived, burst, loss)
			}
		}
	}
}

func TestForgedPacketsAreBelieved(t *testing.T) {
	server, client, socket := link(t)
	must(t, Join(server, client))
	forger, err := NewForger(client, server)
	must(t, err)
	defer forger.Close()
	var listener net.Listener
	must(t, server.Namespace.Do(func() (err error) {
		listener, err = net.Listen("tcp", ":53")
		return err
	}))
	defer listener.Close()

	payload, buffer := bytes.Repeat([]byte("odd"), 999), make([]byte, 4096)
	for i, own := range server.Addrs {
		from, to := netip.AddrPortFrom(own.Addr().Next().Next(), 7), netip.AddrPortFrom(own.Addr(), 53)
		must(t, forger.Send(Fragments(UDP(from, to, payload), 1000, 9)...))
		n, sender, err := socket.ReadFromUDPAddrPort(buffer)
		must(t, err)
		if !bytes.Equal(buffer[:n], payload) || sender.Addr().Unmap() != from.Addr() || sender.Port() != 7 {
			t.Errorf("got %d bytes from %v", n, sender)
		}

		var answers *net.IPConn
		must(t, client.Namespace.Do(func() (err error) {
			answers, err = net.ListenIP("ip:6", &net.IPAddr{IP: client.Addrs[i].Addr().AsSlice()})
			return err
		}))
		defer answers.Close()
		must(t, errors.Join(answers.SetReadDeadline(time.Now().Add(patience)), forger.Send(SYN(netip.AddrPortFrom(client.Addrs[i].Addr(), 7), to))))
		_, _, err = answers.ReadFrom(buffer)
		must(t, err)
		if flags := buffer[13]; flags != 0x12 {
			t.Errorf("%v answered a SYN with flags %#x", to, flags)
		}
	}
}
