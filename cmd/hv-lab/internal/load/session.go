package load

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"math/bits"
	"net"
	"net/http"
	"time"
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
	roundTrip func() (*http.Response, error)
	bodyBytes int
}

func (j Job) connect(ctx context.Context, client int) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if j.Spread {
		client = client&^0xffff | int(bits.ReverseBytes16(uint16(client)))
	}
	if j.HTTP2 {
		return j.connectHTTP2(ctx, client)
	}
	var conn net.Conn
	var err error
	if j.Plain {
		conn, err = dial(ctx, client, target)
	} else {
		conn, err = dialTLS(ctx, client, target, j.host(client), "http/1.1")
	}
	if err != nil {
		return nil, err
	}
	// An http.Transport would cost as much as the server that it measures.
	answers := bufio.NewReader(conn)
	getPage := fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: hv-lab\r\nAccept: */*\r\n\r\n", cmp.Or(j.Path, "/"), j.host(client))
	return &session{conn, func() (*http.Response, error) {
		if _, err := conn.Write(getPage); err != nil {
			return nil, err
		}
		return http.ReadResponse(answers, nil)
	}, j.BodyBytes}, conn.SetDeadline(time.Now().Add(j.For + timeout))
}

func (j Job) connectHTTP2(ctx context.Context, client int) (*session, error) {
	transport := &http.Transport{
		Protocols: new(http.Protocols), DisableCompression: true, ResponseHeaderTimeout: j.For + timeout,
		DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialTLS(ctx, client, target, j.host(client), "h2")
		},
	}
	transport.Protocols.SetHTTP2(true)
	request, err := http.NewRequest(http.MethodGet, "https://"+j.host(client)+cmp.Or(j.Path, "/"), nil)
	if err != nil {
		return nil, err
	}
	conn, err := transport.NewClientConn(ctx, "https", target.String())
	if err != nil {
		return nil, err
	}
	return &session{conn, func() (*http.Response, error) { return conn.RoundTrip(request) }, j.BodyBytes}, nil
}

func (s *session) get() error {
	response, err := s.roundTrip()
	if err != nil {
		return err
	}
	defer response.Body.Close()
	n, err := io.Copy(io.Discard, response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || n != int64(s.bodyBytes)) {
		err = fmt.Errorf("%s with %d bytes", response.Status, n)
	}
	return err
}
