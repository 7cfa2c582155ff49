package load

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

const timeout = 5 * time.Second

func (j Job) host(client int) string {
	if j.Names > 0 {
		return fmt.Sprintf("site%d.example", client%j.Names)
	}
	return target.Addr().String()
}

// session is an honest client's connection.
type session struct {
	io.Closer
	roundTrip func() (status int, size int64, err error)
	bodyBytes int
}

func (j Job) connect(ctx context.Context, client int) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if j.Spread {
		client = client&^0xffff | int(bits.ReverseBytes16(uint16(client)))
	}
	if j.Protocol == HTTP3 {
		return j.connectHTTP3(ctx, client)
	}
	conn, err := j.dial(ctx, client)
	if err != nil {
		return nil, err
	}
	s, path := &session{Closer: conn, bodyBytes: j.BodyBytes}, cmp.Or(j.Path, "/")
	if j.Protocol == HTTP2 {
		var c *http2Client
		c, err = newHTTP2Client(conn, j.host(client), path)
		s.roundTrip = c.get
	} else {
		s.roundTrip = j.overHTTP1(conn, j.host(client), path)
	}
	return s, errors.Join(err, conn.SetDeadline(time.Now().Add(j.For+timeout)))
}

func (j Job) dial(ctx context.Context, client int) (net.Conn, error) {
	if j.Plain {
		return dial(ctx, client, target)
	}
	config := clientTLS(j.host(client), cmp.Or(j.Protocol, HTTP1))
	config.ClientSessionCache = j.tickets
	hasTicket := false
	if j.tickets != nil {
		_, hasTicket = j.tickets.Get(config.ServerName)
	}
	conn, err := dialTLS(ctx, client, target, config)
	if err == nil && hasTicket && !conn.ConnectionState().DidResume {
		conn.Close()
		return nil, errors.New("the server did not resume the session")
	}
	return conn, err
}

func (j Job) overHTTP1(conn net.Conn, host, path string) func() (int, int64, error) {
	// An http.Transport would cost as much as the server that it measures.
	answers := bufio.NewReader(conn)
	head := fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: hv-lab\r\nAccept: */*\r\n\r\n", path, host)
	if j.UploadBytes > 0 {
		head = fmt.Appendf(nil, "PUT %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n", path, host, j.UploadBytes)
	}
	return func() (int, int64, error) {
		_, err := conn.Write(head)
		if err = cmp.Or(err, writeFiller(conn, j.UploadBytes)); err != nil {
			return 0, 0, err
		}
		return drain(http.ReadResponse(answers, nil))
	}
}

func (j Job) connectHTTP3(ctx context.Context, client int) (*session, error) {
	request, err := http.NewRequest(http.MethodGet, "https://"+j.host(client)+cmp.Or(j.Path, "/"), nil)
	if err != nil {
		return nil, err
	}
	socket, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(source(client), 0)))
	if err != nil {
		return nil, err
	}
	conn, err := quic.Dial(ctx, socket, net.UDPAddrFromAddrPort(target), clientTLS(j.host(client), HTTP3), &quic.Config{MaxIdleTimeout: timeout})
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	requests := (&http3.Transport{DisableCompression: true}).NewClientConn(conn)
	end := closerFunc(func() error {
		return errors.Join(conn.CloseWithError(quic.ApplicationErrorCode(http3.ErrCodeNoError), ""), socket.Close())
	})
	return &session{end, func() (int, int64, error) { return drain(requests.RoundTrip(request)) }, j.BodyBytes}, nil
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }

func drain(response *http.Response, err error) (status int, size int64, _ error) {
	if err != nil {
		return 0, 0, err
	}
	defer response.Body.Close()
	size, err = discard(response.Body)
	return response.StatusCode, size, err
}

func (s *session) get() error {
	status, size, err := s.roundTrip()
	if err == nil && (status != http.StatusOK || size != int64(s.bodyBytes)) {
		err = fmt.Errorf("status %d with %d bytes", status, size)
	}
	return err
}

// Every peer has this key exchange, so all do the same work.
func clientTLS(name string, protocol Protocol) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, ServerName: name, CurvePreferences: []tls.CurveID{tls.X25519}, NextProtos: []string{string(protocol)}}
}

func dialTLS(ctx context.Context, client int, target netip.AddrPort, config *tls.Config) (*tls.Conn, error) {
	conn, err := dial(ctx, client, target)
	if err != nil {
		return nil, err
	}
	session := tls.Client(conn, config)
	if err := session.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return session, nil
}
