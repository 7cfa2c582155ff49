package listener

import (
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
	"github.com/hv-edge/hv-edge/kernel/tcpinfo"
)

var (
	// The count is the kernel's largest: giving up on a peer is the watchdog's decision.
	probing = net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 127}
	// A tunnel may be silent for ever, so only this finds a peer that has gone.
	tunnelProbing = net.KeepAliveConfig{Enable: true, Idle: time.Minute, Interval: 15 * time.Second, Count: 8}
)

// Socket is a TCP connection, or a test's imitation of one.
type Socket interface {
	net.Conn
	// Reset closes without the FIN exchange, which leaves no TIME_WAIT behind and
	// works when the kernel already drops the peer's answers.
	Reset()
	// ReadNow reads what has come, and times out at once if nothing has.
	ReadNow([]byte) (int, error)
	// WriteNow writes what the kernel takes without waiting, whatever the deadline.
	WriteNow([]byte) (int, error)
	SetKeepAliveConfig(net.KeepAliveConfig) error
	Info() (tcpinfo.Info, error)
}

// Acceptor is a listening TCP socket, or a test's imitation of one.
type Acceptor interface {
	Accept() (Socket, error)
	Close() error
}

// WithPrefix puts back bytes that were read from sock.
func WithPrefix(sock Socket, prefix []byte) Socket { return &prefixedConn{sock, prefix} }

type prefixedConn struct {
	Socket
	prefix []byte
}

func (p *prefixedConn) Read(b []byte) (int, error) {
	if len(p.prefix) == 0 {
		return p.Socket.Read(b)
	}
	n := copy(b, p.prefix)
	if p.prefix = p.prefix[n:]; len(p.prefix) == 0 {
		p.prefix = nil
	}
	return n, nil
}

func (p *prefixedConn) ReadNow(b []byte) (int, error) {
	if len(p.prefix) == 0 {
		return p.Socket.ReadNow(b)
	}
	return p.Read(b)
}

// TCPLink is an admitted socket.
type TCPLink struct {
	Socket Socket
	// Remote is the client, which may have been named by a proxy.
	Remote netip.AddrPort
	// AskedPort is the proxy's port that the client connected to, if a PROXY header gave one.
	AskedPort uint16
	// Proxied means that the kernel's view is of the path to a proxy, not to the client.
	Proxied bool

	appRTT atomic.Int64
	tunnel atomic.Bool
	// missedProbe keeps the evidence of a path that lost probes and then recovered.
	missedProbe atomic.Bool
}

// SetAppRTT records how long the application at the other end took to reply.
func (t *TCPLink) SetAppRTT(rtt time.Duration) { t.appRTT.Store(int64(rtt)) }

// BecomeTunnel makes the kernel look after a connection that has no timeout for silence.
func (t *TCPLink) BecomeTunnel() {
	t.tunnel.Store(true)
	t.Probe(false)
}

// Disconnect implements [Link].
func (t *TCPLink) Disconnect(abrupt bool) {
	if abrupt {
		t.Socket.Reset()
	} else {
		t.Socket.Close()
	}
}

// Probe implements [Link].
func (t *TCPLink) Probe(on bool) {
	config := net.KeepAliveConfig{}
	if on {
		config = probing
		t.missedProbe.Store(false)
	} else if t.tunnel.Load() {
		config = tunnelProbing
	}
	_ = t.Socket.SetKeepAliveConfig(config) // It fails only if the socket is closed.
}

// Sample implements [Link].
func (t *TCPLink) Sample() (sample path.Sample) {
	if info, err := t.Socket.Info(); err == nil && !t.Proxied {
		sample = path.FromKernel(info)
	}
	if sample.Dead {
		t.missedProbe.Store(true)
	}
	sample.Lossy = sample.Lossy || t.missedProbe.Load()
	sample.AppRTT = time.Duration(t.appRTT.Load())
	return sample
}
