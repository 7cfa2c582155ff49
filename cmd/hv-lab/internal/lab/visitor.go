package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/node/client"
)

const (
	// Shorter than the kernel's first retransmission, and far longer than a veth round trip.
	dropTimeout = 700 * time.Millisecond
	// A client that expects an answer allows for a busy machine.
	answerTimeout = 10 * time.Second
	// Each kind of abuse stops by itself after this many connections.
	maxConnections = 2000
)

// Visitor is one address in the world outside.
type Visitor struct {
	Addr netip.Addr
	// Target is the appliance's address in the visitor's family.
	Target netip.AddrPort
	// Dial connects from Addr.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Visitor gives the world another address.
func (l *Lab) Visitor(addr netip.Addr) (*Visitor, error) {
	v := &Visitor{Addr: addr, Target: netip.AddrPortFrom(Host4, Port), Dial: l.World.Dialer(addr)}
	if addr.Is6() {
		v.Target = netip.AddrPortFrom(Host6, Port)
	}
	if addr == Gateway4 || addr == Gateway6 {
		return v, nil
	}
	return v, l.World.AddAddrs(link, netip.PrefixFrom(addr, addr.BitLen()))
}

// Connect opens a TCP connection to the appliance.
func (v *Visitor) Connect(ctx context.Context) (net.Conn, error) {
	return v.connect(ctx, v.Target.Port(), answerTimeout)
}

func (v *Visitor) connect(ctx context.Context, port uint16, wait time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return v.Dial(ctx, "tcp", netip.AddrPortFrom(v.Target.Addr(), port).String())
}

// Dropped reports whether the host's kernel ignores a SYN to this port. A closed port answers.
func (v *Visitor) Dropped(ctx context.Context, port uint16) bool {
	conn, err := v.connect(ctx, port, dropTimeout)
	if err == nil {
		conn.Close()
	}
	return unanswered(err)
}

func unanswered(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
}

// ConnectTLS opens a TLS session, accepting any certificate as Hashiverse clients do.
func (v *Visitor) ConnectTLS(ctx context.Context) (*tls.Conn, error) {
	conn, err := v.Connect(ctx)
	if err != nil {
		return nil, err
	}
	session := tls.Client(conn, &tls.Config{InsecureSkipVerify: true})
	if err := session.HandshakeContext(ctx); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return session, nil
}

// Ping makes an honest Hashiverse request on a new connection.
func (v *Visitor) Ping(ctx context.Context) error {
	c, err := client.New(client.Config{Dial: func(ctx context.Context, _, _ string) (net.Conn, error) { return v.Connect(ctx) }})
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.Ping(ctx, v.Target)
	return err
}

// Client returns a new Hashiverse user, who knows only the appliance.
func (v *Visitor) Client() (*client.Client, error) {
	return client.New(client.Config{Dial: v.Dial, Bootstrap: []netip.AddrPort{v.Target}})
}

// abuse repeats once until ctx ends. Its failures are expected.
func abuse(ctx context.Context, pause time.Duration, once func()) {
	for i := 0; i < maxConnections && ctx.Err() == nil; i++ {
		once()
		time.Sleep(pause)
	}
}

// SendGarbage posts bytes that are no Hashiverse request, until ctx ends.
func (v *Visitor) SendGarbage(ctx context.Context) {
	request := "POST / HTTP/1.1\r\nHost: lab\r\nConnection: close\r\nContent-Length: 200\r\n\r\n" + strings.Repeat("junk ", 40)
	abuse(ctx, 100*time.Millisecond, func() {
		session, err := v.ConnectTLS(ctx)
		if err != nil {
			return
		}
		defer session.Close()
		defer context.AfterFunc(ctx, func() { session.Close() })()
		if _, err := io.WriteString(session, request); err == nil {
			_, _ = io.Copy(io.Discard, session)
		}
	})
}

// SlowLoris holds one connection at a time, dripping headers that never end, until ctx ends.
func (v *Visitor) SlowLoris(ctx context.Context) {
	abuse(ctx, 10*time.Millisecond, func() {
		session, err := v.ConnectTLS(ctx)
		if err != nil {
			return
		}
		defer session.Close()
		for _, err = io.WriteString(session, "POST / HTTP/1.1\r\n"); err == nil && ctx.Err() == nil; {
			time.Sleep(250 * time.Millisecond)
			_, err = io.WriteString(session, "X-Drip: .\r\n")
		}
	})
}

// Flood opens and closes connections as fast as it can, until ctx ends.
func (v *Visitor) Flood(ctx context.Context) {
	abuse(ctx, 0, func() {
		if conn, err := v.Connect(ctx); err == nil {
			conn.Close()
		}
	})
}
