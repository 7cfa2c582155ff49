package web

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"golang.org/x/sync/semaphore"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
)

// A stream type that HTTP/3 reserves for peers to ignore.
const reservedStreamType = 0x21

// quicLink is one QUIC connection.
type quicLink struct {
	listener *quicListener
	conn     *conn
	quic     *quic.Conn
	// proven means that the address was proven, and so admitted, before the handshake.
	proven        bool
	handshakeDone func()
	stopWaiting   func() bool

	// streams is under the conn's lock.
	streams map[quic.StreamID]*requestStream
	// probed is nil unless a probe has gone out during this stall.
	probed atomic.Pointer[quicProbe]
	// abandoned keeps many streams that stall together from being many offences.
	abandoned sync.Once

	flowMu sync.Mutex
	flow   guard.Flow
}

type quicProbe struct {
	sent            time.Time
	packetsReceived uint64
}

// requestStream has no exchange until its headers are in.
type requestStream struct {
	opened   time.Time
	exchange *exchange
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
	q.streams = map[quic.StreamID]*requestStream{}
	q.setFlow(q.listener.flowFrom(q.quic.RemoteAddr()))
	defer q.setFlow(guard.Flow{})
	if !c.track(now, q, c.Remote, listener.Endpoint(q.quic.LocalAddr())) {
		return
	}
	defer c.Close()
	c.established(q.quic.ConnectionState().TLS, h3)
	session, err := q.listener.http.NewRawServerConn(q.quic)
	if err != nil {
		return
	}
	go func() {
		for {
			str, err := q.quic.AcceptUniStream(context.Background())
			if err != nil {
				return
			}
			// Closed streams are replaced, so their number is limited only by our counting.
			c.countResets(time.Now(), 1)
			go session.HandleUnidirectionalStream(str)
		}
	}()
	var requests sync.WaitGroup
	defer requests.Wait()
	// QUIC lets a client replace a cancelled stream at once, while its handler may still be running.
	handlers, alive := semaphore.NewWeighted(int64(c.server.Limits.Host().Streams)), q.quic.Context()
	for {
		if handlers.Acquire(alive, 1) != nil {
			q.judgeEnd(context.Cause(alive))
			return
		}
		str, err := q.quic.AcceptStream(context.Background())
		if err != nil {
			q.judgeEnd(err)
			return
		}
		request := &requestStream{opened: time.Now()}
		q.track(str.StreamID(), request)
		requests.Go(func() {
			defer handlers.Release(1)
			session.HandleRequestStream(str)
			q.streamEnded(str, request)
		})
	}
}

// judgeEnd scores a connection that was closed for breaking a protocol. Its
// packets are authenticated by now, so no forger can have done it.
func (q *quicLink) judgeEnd(err error) {
	if broken, ok := errors.AsType[*quic.TransportError](err); ok && !broken.Remote {
		switch broken.ErrorCode {
		case quic.StreamLimitError, quic.FlowControlError, quic.StreamStateError, quic.FinalSizeError, quic.FrameEncodingError:
			q.conn.Offend(time.Now(), malformedQUIC, "")
		}
	}
	if closed, ok := errors.AsType[*quic.ApplicationError](err); ok && !closed.Remote {
		if code := http3.ErrCode(closed.ErrorCode); code != http3.ErrCodeNoError && code != http3.ErrCodeClosedCriticalStream {
			q.conn.Offend(time.Now(), malformedHTTP, "")
		}
	}
}

// track adds a stream, or with nil removes it.
func (q *quicLink) track(id quic.StreamID, s *requestStream) {
	c := q.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	old := q.streams[id]
	if q.streams[id] = s; s == nil {
		delete(q.streams, id)
		if old.exchange != nil {
			c.forget(time.Now(), old.exchange)
		}
	}
	q.findOldestHead()
}

// headersArrived and findOldestHead need the conn's lock.
func (q *quicLink) headersArrived(x *exchange) {
	q.streams[x.request.Body.(interface{ StreamID() quic.StreamID }).StreamID()].exchange = x
	q.findOldestHead()
}

func (q *quicLink) findOldestHead() {
	var oldest time.Time
	for _, s := range q.streams {
		if s.exchange == nil && (oldest.IsZero() || s.opened.Before(oldest)) {
			oldest = s.opened
		}
	}
	q.conn.headSince = oldest
}

func (q *quicLink) streamEnded(str *quic.Stream, request *requestStream) {
	c, now, served := q.conn, time.Now(), request.exchange != nil
	if !served && now.Sub(request.opened) >= max(listener.StallAfter, c.Slot.Limits().HeaderTimeout/2) {
		q.abandoned.Do(func() { c.JudgeAbandonment(now) })
	}
	q.track(str.StreamID(), nil)
	reset, wasReset := errors.AsType[*quic.StreamError](context.Cause(str.Context()))
	switch {
	case q.quic.Context().Err() != nil:
	case wasReset && !reset.Remote && http3.ErrCode(reset.ErrorCode) == http3.ErrCodeMessageError:
		c.protocolError(now)
	case !wasReset && !served:
		// It was answered with 431, and any page can make a browser send an overlong URL.
		c.server.Guard.MaybeBrowser(now, &c.Slot)
		c.countResets(now, 1)
	// A served stream that we reset is the upstream's failure.
	case !served || wasReset && reset.Remote:
		c.countResets(now, 1)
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
	code := http3.ErrCodeNoError
	if abrupt {
		code = http3.ErrCodeExcessiveLoad
	}
	// It waits for the connection to wind down, and the watchdog must not.
	go func() { _ = q.quic.CloseWithError(quic.ApplicationErrorCode(code), "") }()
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
