package front

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/path"
	"github.com/hv-edge/hv-edge/kernel/tcpinfo"
)

var (
	// The count is the kernel's largest: giving up on a peer is the watchdog's decision.
	probing = net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 127}
	// A tunnel may be silent for ever, so only this finds a peer that has gone.
	tunnelProbing = net.KeepAliveConfig{Enable: true, Idle: time.Minute, Interval: 15 * time.Second, Count: 8}
)

// socket is a TCP connection, as TLS sees it.
type socket struct {
	primed
	conn *conn
	// proxied means that the kernel's view is of the path to a proxy, not to the client.
	proxied bool
	// altSvc is the header that announces HTTP/3, if this client can use it.
	altSvc []string

	// These belong to the reader.
	records frameScanner
	// shake is nil once the handshake is over.
	shake *handshakeRecord

	gatherer
	appRTT atomic.Int64
	tunnel atomic.Bool
	// missedProbe keeps the evidence of a path that lost probes and then recovered.
	missedProbe atomic.Bool
}

// Read follows TLS record boundaries, because a record that is dripped in shows
// nothing at all above TLS.
func (s *socket) Read(p []byte) (n int, err error) {
	if n, err = s.primed.Read(p); n == 0 {
		return 0, err
	}
	if s.shake != nil {
		s.shake.read(n)
	}
	progressed := false
	s.records.feed(p[:n], func([]byte) { progressed = true })
	s.conn.updateWait(&s.conn.recordSince, progressed, s.records.midFrame())
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	if s.shake != nil {
		s.shake.wrote(len(p))
	}
	return s.write(s.TCPConn, p)
}

func (s *socket) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.conn.remote) }

func (s *socket) Close() error {
	s.conn.close()
	return nil
}

func (s *socket) close(abrupt bool) {
	if abrupt {
		reset(s.TCPConn)
	} else {
		s.TCPConn.Close()
	}
}

// reset closes without the FIN exchange, which leaves no TIME_WAIT behind and
// works when the kernel already drops the peer's answers.
func reset(tcp *net.TCPConn) {
	_ = tcp.SetLinger(0) // On failure the close is merely an ordinary one.
	tcp.Close()
}

func (s *socket) probe(on bool) {
	config := net.KeepAliveConfig{}
	if on {
		config = probing
		s.missedProbe.Store(false)
	} else if s.tunnel.Load() {
		config = tunnelProbing
	}
	_ = s.SetKeepAliveConfig(config) // It fails only if the socket is closed.
}

func (s *socket) sample() (sample path.Sample) {
	if info, err := tcpinfo.Read(s.TCPConn); err == nil && !s.proxied {
		sample = path.FromKernel(info)
	}
	if sample.Dead {
		s.missedProbe.Store(true)
	}
	sample.Lossy = sample.Lossy || s.missedProbe.Load()
	sample.AppRTT = time.Duration(s.appRTT.Load())
	return sample
}
