package upstream

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/message"
	"github.com/hv-edge/hv-edge/edge/internal/rawio"
)

const connectTimeout = 5 * time.Second

// link is one connection to the upstream.
type link struct {
	conn net.Conn
	// socket lies under conn, or is conn. Closing it never waits.
	socket io.Closer
	raw    *rawio.Socket
	// stream is conn, or raw if there is no TLS.
	stream io.ReadWriter
	in     *bufio.Reader
	out    *bufio.Writer

	// spoke is set once the upstream has sent any byte in answer to this request.
	spoke bool
	// flushes is set once the response has begun. It gets what has come before each read that may wait.
	flushes Client
	// writeTimeout, if not zero, bounds each write.
	writeTimeout time.Duration
	// response is the latest, and keepAlive its header of that name.
	response  message.Response
	keepAlive string
	stray     [1]byte
	// bodiless is for each request without a body. An upload can outlast its request, and needs its own.
	bodiless exchange
	// answeredAt is when the last response began. Behind a slow reader, the upstream may have been idle since then.
	answeredAt time.Time
	// The link may rest from idleSince for keepFor. idleFor is how long it did before this request.
	idleSince        time.Time
	keepFor, idleFor time.Duration
}

type dialFunc func(context.Context) (net.Conn, error)

func dialer(u *url.URL, secure *tls.Config) dialFunc {
	plain := &net.Dialer{Timeout: connectTimeout}
	dial, network, address := plain.DialContext, "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), strings.Replace(u.Scheme, "h2c", "http", 1)))
	switch u.Scheme {
	case "unix":
		network, address = "unix", u.Path
	case "https":
		dial = (&tls.Dialer{NetDialer: plain, Config: secure}).DialContext
	}
	return func(ctx context.Context) (net.Conn, error) { return dial(ctx, network, address) }
}

func (dial dialFunc) open(ctx context.Context) (*link, error) {
	conn, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	socket := conn
	if session, secure := conn.(*tls.Conn); secure {
		socket = session.NetConn()
	}
	l := &link{conn: conn, socket: socket, raw: rawio.New(socket.(syscall.Conn)), stream: conn}
	if socket == conn {
		l.stream = l.raw
	}
	l.in, l.out = bufio.NewReader(l), bufio.NewWriter(l)
	return l, nil
}

func (l *link) close() { l.socket.Close() }

func (l *link) Read(p []byte) (int, error) {
	if l.flushes != nil {
		l.flushes.Flush()
		// Only the head had a deadline, and most responses end without a further read.
		l.waitUntil(time.Time{})
	}
	n, err := l.stream.Read(p)
	l.spoke = l.spoke || n > 0
	return n, err
}

func (l *link) Write(p []byte) (int, error) {
	if l.writeTimeout > 0 {
		_ = l.conn.SetWriteDeadline(time.Now().Add(l.writeTimeout)) // On a closed socket, the write fails too.
	}
	return l.stream.Write(p)
}

// CloseWrite passes on the client's half-close.
func (l *link) CloseWrite() error { return l.conn.(interface{ CloseWrite() error }).CloseWrite() }

// waitUntil sets the deadline of reads. That fails only on a closed socket, where they fail too.
func (l *link) waitUntil(deadline time.Time) { _ = l.conn.SetReadDeadline(deadline) }

// silent reports whether the upstream has neither closed nor spoken since its last
// response. Whatever it has said would be taken for the next client's answer.
func (l *link) silent() bool {
	if _, secure := l.conn.(*tls.Conn); secure {
		// This finds what TLS has buffered, and leaves the socket alone.
		l.waitUntil(l.idleSince)
		defer l.waitUntil(time.Time{})
		if _, err := l.in.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
			return false
		}
	}
	if l.in.Buffered() > 0 {
		return false
	}
	_, err := l.raw.ReadNow(l.stray[:])
	return errors.Is(err, os.ErrDeadlineExceeded)
}
