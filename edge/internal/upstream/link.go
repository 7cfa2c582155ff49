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
)

const connectTimeout = 5 * time.Second

// link is one connection to the upstream.
type link struct {
	conn net.Conn
	// socket lies under conn, or is conn. Closing it never waits.
	socket rawSocket
	in     *bufio.Reader
	out    *bufio.Writer

	// spoke is set once the upstream has sent any byte in answer to this request.
	spoke bool
	// beforeRead, if set, is called before each read that may wait.
	beforeRead func()
	// writeTimeout, if not zero, bounds each write.
	writeTimeout time.Duration
	// answeredAt is when the last response began. Behind a slow reader, the upstream may have been idle since then.
	answeredAt time.Time
	// The link may rest from idleSince for keepFor. idleFor is how long it did before this request.
	idleSince        time.Time
	keepFor, idleFor time.Duration
}

type rawSocket interface {
	io.Closer
	syscall.Conn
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
	l, socket := &link{conn: conn}, conn
	if session, secure := conn.(*tls.Conn); secure {
		socket = session.NetConn()
	}
	l.socket, l.in, l.out = socket.(rawSocket), bufio.NewReader(l), bufio.NewWriter(l)
	return l, nil
}

func (l *link) close() { l.socket.Close() }

func (l *link) Read(p []byte) (int, error) {
	if l.beforeRead != nil {
		l.beforeRead()
	}
	n, err := l.conn.Read(p)
	l.spoke = l.spoke || n > 0
	return n, err
}

func (l *link) Write(p []byte) (int, error) {
	if l.writeTimeout > 0 {
		_ = l.conn.SetWriteDeadline(time.Now().Add(l.writeTimeout)) // On a closed socket, the write fails too.
	}
	return l.conn.Write(p)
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
	raw, err := l.socket.SyscallConn()
	if err != nil || l.in.Buffered() > 0 {
		return false
	}
	closed := raw.Control(func(fd uintptr) { _, err = syscall.Read(int(fd), make([]byte, 1)) })
	return closed == nil && errors.Is(err, syscall.EAGAIN)
}
