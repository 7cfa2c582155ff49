package web

import (
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
)

// A stream type that HTTP/3 reserves for peers to ignore.
const reservedStreamType = 0x21

const goAwayLead = 50 * time.Millisecond

// quicLink is one QUIC connection.
type quicLink struct {
	listener *quicListener
	conn     *conn
	quic     *quic.Conn
	// proven means that the address was proven, and so admitted, before the handshake.
	proven        bool
	handshakeDone func()
	stopWaiting   func() bool

	// probed is nil unless a probe has gone out during this stall.
	probed atomic.Pointer[quicProbe]

	flowMu sync.Mutex
	flow   guard.Flow
}

type quicProbe struct {
	sent            time.Time
	packetsReceived uint64
}

func (q *quicLink) admit(now time.Time, remote netip.AddrPort) bool {
	s := q.conn.server
	q.conn.Client, _ = s.Admit(now, &s.service, remote.Addr(), guard.Direct)
	q.conn.Remote = remote
	return q.conn.Client != nil
}

// serve runs a connection whose handshake has finished.
func (q *quicLink) serve() {
	c, now := q.conn, time.Now()
	if !q.proven && !q.admit(now, listener.Endpoint(q.quic.RemoteAddr())) {
		q.Disconnect(true)
		return
	}
	q.setFlow(q.listener.flowFrom(q.quic.RemoteAddr()))
	defer q.setFlow(guard.Flow{})
	if !c.track(now, q, c.Remote, listener.Endpoint(q.quic.LocalAddr())) {
		return
	}
	defer c.cancel()
	defer c.Close()
	c.established(q.quic.ConnectionState().TLS, h3)
	q.judgeEnd(c.serveHTTP3(q.quic))
}

// judgeEnd scores a connection that was closed for breaking a protocol. Its
// packets are authenticated by now, so no forger can have done it.
func (q *quicLink) judgeEnd(err error) {
	if broken, ok := errors.AsType[*quic.TransportError](err); ok && !broken.Remote {
		switch broken.ErrorCode {
		case quic.StreamLimitError, quic.FlowControlError, quic.StreamStateError, quic.FinalSizeError, quic.FrameEncodingError:
			q.conn.Offend(time.Now(), malformedQUIC, guard.Odd, "")
		}
	}
	if closed, ok := errors.AsType[*quic.ApplicationError](err); ok && !closed.Remote {
		if code := http3.ErrCode(closed.ErrorCode); code != http3.ErrCodeNoError && code != http3.ErrCodeClosedCriticalStream {
			q.conn.malformed(time.Now(), err)
		}
	}
}

// FollowMigration moves the flow's budget to where the client now sends from.
// The slot stays charged to the first source.
func (q *quicLink) FollowMigration() netip.Addr {
	q.flowMu.Lock()
	defer q.flowMu.Unlock()
	flow := q.listener.flowFrom(q.quic.RemoteAddr())
	if q.flow.Remote.IsValid() && flow != q.flow {
		q.moveFlow(flow)
	}
	return flow.Remote.Addr()
}

func (q *quicLink) setFlow(flow guard.Flow) {
	q.flowMu.Lock()
	defer q.flowMu.Unlock()
	q.moveFlow(flow)
}

func (q *quicLink) moveFlow(to guard.Flow) {
	s := q.conn.server
	// The kernel must hear of a shared flow's changes in the order that they happened.
	s.flowsMu.Lock()
	defer s.flowsMu.Unlock()
	if to.Remote.IsValid() && s.Datagrams.Prove(to) {
		s.OnFlow(to, true)
	}
	if q.flow.Remote.IsValid() && s.Datagrams.Forget(q.flow) {
		s.OnFlow(q.flow, false)
	}
	q.flow = to
}

// Disconnect implements [listener.Link].
func (q *quicLink) Disconnect(abrupt bool) {
	// Closing waits for the connection to wind down, and the watchdog must not.
	go func() {
		code := http3.ErrCodeNoError
		if m := q.conn.multiplexed.Load(); abrupt {
			code = http3.ErrCodeExcessiveLoad
		} else if m != nil && q.quic.Context().Err() == nil {
			// Closing drops whatever has not left yet.
			(*m).goAway(true)
			time.Sleep(goAwayLead)
		}
		_ = q.quic.CloseWithError(quic.ApplicationErrorCode(code), "")
	}()
}

// Probe sends something that the peer must acknowledge and then ignore.
func (q *quicLink) Probe(on bool) {
	q.probed.Store(nil)
	if !on {
		return
	}
	received := q.quic.ConnectionStats().PacketsReceived
	if str, err := q.quic.OpenUniStream(); err == nil {
		q.probed.Store(&quicProbe{time.Now(), received})
		go func() {
			_, _ = str.Write([]byte{reservedStreamType}) // Failure leaves the probe unanswered, which is the signal.
			str.Close()
		}()
	}
}

// Sample implements [listener.Link].
func (q *quicLink) Sample() path.Sample {
	stats, probe := q.quic.ConnectionStats(), q.probed.Load()
	return path.Sample{
		TransportRTT: stats.SmoothedRTT, Retransmits: int(stats.PacketsLost),
		Lossy: path.Losing(stats.PacketsLost, stats.PacketsSent+stats.PacketsReceived),
		Dead:  probe != nil && probe.packetsReceived == stats.PacketsReceived && time.Since(probe.sent) > listener.StallAfter,
	}
}
