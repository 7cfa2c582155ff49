package web

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// A HEADERS frame from QPACK's static table: GET, https, / and the authority x.
const http3Get = "\x01\x08\x00\x00\xd1\xd7\xc1\x50\x01x"

// A Retry packet's first byte, less its four unused bits.
const retryPacket = 0xf0

func (r *rig) udpFrom(addr netip.Addr) net.PacketConn {
	udp := r.network.listenUDP(r.network.withPort(addr))
	r.Cleanup(func() { udp.Close() })
	return udp
}

func (r *rig) transportOver(udp net.PacketConn) *quic.Transport {
	transport := &quic.Transport{Conn: udp}
	r.Cleanup(func() { transport.Close() })
	return transport
}

func (r *rig) dialQUIC(transport *quic.Transport) (*quic.Conn, error) {
	return transport.Dial(r.Context(), net.UDPAddrFromAddrPort(serverAddr), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{h3}}, &quic.Config{MaxIdleTimeout: time.Hour})
}

func (r *rig) quicSession() *quic.Conn {
	r.Helper()
	qc, err := r.dialQUIC(r.transportOver(r.udpFrom(visitor)))
	check(r.T, err)
	return qc
}

func (r *rig) openStream(qc *quic.Conn, text string) *quic.Stream {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), 20*time.Second)
	defer cancel()
	str, err := qc.OpenStreamSync(ctx)
	check(r.T, err)
	_, err = io.WriteString(str, text)
	check(r.T, err)
	return str
}

// retriesOnly receives nothing from the server but a Retry.
type retriesOnly struct{ net.PacketConn }

func (d retriesOnly) ReadFrom(p []byte) (int, net.Addr, error) {
	for {
		if n, from, err := d.PacketConn.ReadFrom(p); err != nil || p[0]&retryPacket == retryPacket {
			return n, from, err
		}
	}
}

// stallHandshake starts a handshake that never finishes.
func (r *rig) stallHandshake(from netip.Addr) {
	transport := r.transportOver(retriesOnly{r.udpFrom(from)})
	go func() { _, _ = r.dialQUIC(transport) }()
}

func (r *rig) awaitHandshakes(unproven, proven int) {
	r.Helper()
	r.eventually("the handshakes in progress are as expected", func() bool {
		r.handshakes.mu.Lock()
		defer r.handshakes.mu.Unlock()
		return r.handshakes.unproven == unproven && r.handshakes.proven == proven && len(r.handshakes.bySource) <= unproven
	})
}

func TestHTTP3IsAnnouncedOverTCP(t *testing.T) {
	everyVersion(t, func(t *testing.T, major int) {
		r := newRig(t, drain, nil)
		want := `h3=":443"; ma=86400`
		if got := r.expect(http.StatusOK, r.client(major), nil, nil).header.Get("Alt-Svc"); (got == want) != (major < 3) {
			t.Errorf("Alt-Svc: %s", got)
		}
	})
}

func TestUnprovenHandshakesAccuseNoOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, drain, nil)
		for range unprovenPerSource {
			r.stallHandshake(visitor)
		}
		r.awaitHandshakes(unprovenPerSource, 0)
		r.eventually("a handshake times out", func() bool {
			r.handshakes.mu.Lock()
			defer r.handshakes.mu.Unlock()
			return r.handshakes.unproven < unprovenPerSource
		})
		if u := r.Guard.Usage(); u.Sources != 0 || r.Journal.Totals.Offences.Load() != 0 {
			t.Errorf("%+v, %d offences", u, r.Journal.Totals.Offences.Load())
		}
	})
}

func TestARetryIsDemandedUnderLoad(t *testing.T) {
	for name, c := range map[string]struct {
		from    string
		stalled int
		mode    guard.Mode
		retried bool
	}{
		"below the limits":  {"203.0.2.1", unprovenPerSource, guard.Normal, false},
		"from one source":   {visitor.String(), unprovenPerSource, guard.Normal, true},
		"from many sources": {"", 6, guard.Normal, true},
		"in attack mode":    {"", 0, guard.Attack, true},
	} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, drain, func(l *limits.Limits, h *limits.Host) { l.HandshakeTimeout, h.RetryAbove = time.Minute, 6 })
			r.Guard.SetMode(c.mode)
			for i := range c.stalled {
				from, err := netip.ParseAddr(c.from)
				if err != nil {
					from = netip.AddrFrom4([4]byte{203, 0, 3, byte(i + 1)})
				}
				r.stallHandshake(from)
			}
			r.awaitHandshakes(c.stalled, 0)
			r.expect(http.StatusOK, r.client(3), nil, nil)
			if retries := r.Journal.Totals.Retries.Load(); (retries > 0) != c.retried || r.Guard.Usage().Connections != 1 {
				t.Errorf("%d retries, %+v", retries, r.Guard.Usage())
			}
		})
	}
}

func TestProvenHandshakesAreLimited(t *testing.T) {
	for name, limit := range map[string]func(*limits.Limits, *limits.Host){
		"per source": func(l *limits.Limits, _ *limits.Host) { l.ConnectionsPerSource = 2 },
		"overall":    func(_ *limits.Limits, h *limits.Host) { h.Handshakes = 2 },
	} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, drain, func(l *limits.Limits, h *limits.Host) { l.HandshakeTimeout, h.RetryAbove = time.Minute, 0; limit(l, h) })
			r.stallHandshake(visitor)
			r.stallHandshake(visitor)
			r.awaitHandshakes(0, 2)
			_, err := r.dialQUIC(r.transportOver(r.udpFrom(visitor)))
			if refusal, ok := errors.AsType[*quic.TransportError](err); !ok || refusal.ErrorCode != quic.ConnectionRefused {
				t.Errorf("a third got %v", err)
			}
		})
	}
}

func TestAProvenHandshakeThatTimesOut(t *testing.T) {
	for name, c := range map[string]struct {
		forged int
		kind   events.Kind
		what   string
	}{
		"is scored, softly":     {0, events.Banned, "1m0s for QUIC handshake timed out"},
		"is excused by a flood": {2 * floodDrops, events.Waived, "QUIC handshake timed out during a flood"},
	} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, drain, func(l *limits.Limits, h *limits.Host) {
				l.ScoreLimit, h.RetryAbove = 5, 0
			})
			r.stallHandshake(visitor)
			r.eventually("the handshake has a flow", func() bool { return r.Datagrams.Usage().Flows == 1 })
			for range c.forged {
				r.Datagrams.Pass(time.Now(), guard.Flow{Remote: netip.AddrPortFrom(visitor, 1)})
			}
			r.eventually("it is judged", func() bool { return slices.Contains(r.events(c.kind), c.what) })
			r.eventually("it holds nothing", func() bool { return r.Datagrams.Usage().Flows+r.Guard.Usage().Connections == 0 })
		})
	}
}

func TestWhatIsAnOffenceOverHTTP3(t *testing.T) {
	const flood = "flood of cancelled streams or control frames"
	for name, c := range map[string]struct {
		act      func(*rig, *quic.Conn)
		offences []string
	}{
		"idling":               {func(*rig, *quic.Conn) {}, nil},
		"idle after a request": {func(r *rig, qc *quic.Conn) { r.openStream(qc, http3Get).Close() }, nil},
		"leaving at once":      {func(r *rig, qc *quic.Conn) { r.openStream(qc, http3Get[:4]); check(r.T, qc.CloseWithError(0, "")) }, nil},
		"unfinished headers": {func(r *rig, qc *quic.Conn) {
			r.openStream(qc, http3Get[:4])
		}, []string{string(slowHeaders)}},
		"leaving just in time": {func(r *rig, qc *quic.Conn) {
			for range 5 {
				r.openStream(qc, http3Get[:4])
			}
			time.Sleep(5 * time.Second)
			check(r.T, qc.CloseWithError(0, ""))
		}, []string{"stalled, then left"}},
		"data before headers": {func(r *rig, qc *quic.Conn) { r.openStream(qc, "\x00\x01x") }, []string{"malformed HTTP"}},
		"rapid resets": {func(r *rig, qc *quic.Conn) {
			for str, err := qc.OpenStreamSync(r.Context()); err == nil; str, err = qc.OpenStreamSync(r.Context()) {
				_, _ = io.WriteString(str, http3Get[:4])
				str.CancelRead(quic.StreamErrorCode(http3.ErrCodeRequestCanceled))
				str.CancelWrite(quic.StreamErrorCode(http3.ErrCodeRequestCanceled))
			}
		}, []string{flood}},
		"a flood of one-way streams": {func(r *rig, qc *quic.Conn) {
			for str, err := qc.OpenUniStreamSync(r.Context()); err == nil; str, err = qc.OpenUniStreamSync(r.Context()) {
				_, _ = str.Write([]byte{reservedStreamType})
				str.Close()
			}
		}, []string{flood}},
	} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, drain, func(l *limits.Limits, _ *limits.Host) { l.ResetsPerConnection = 50 })
			qc := r.quicSession()
			r.eventually("it is admitted", func() bool { return len(r.Conns()) == 1 })
			c.act(r, qc)
			r.endsWith(c.offences...)
			r.eventually("its flow is forgotten", func() bool { return r.Datagrams.Usage().Flows == 0 })
		})
	}
}

func TestCancellingStreamsStartsNoMoreHandlersThanTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const streams = 4
		var running atomic.Int32
		r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
			drain(w, req)
			running.Add(1)
			// QUIC is done with the stream once a write has failed.
			<-req.Context().Done()
			_ = http.NewResponseController(w).Flush()
			<-t.Context().Done()
		}, func(_ *limits.Limits, h *limits.Host) { h.Streams = streams })
		qc := r.quicSession()
		for i := range int32(streams + 1) {
			const get, post = "\xd1", "\xd4"
			str := r.openStream(qc, strings.Replace(http3Get, get, post, 1))
			check(t, str.Close())
			r.eventually("a handler runs", func() bool { return running.Load() > min(i, streams-1) })
			str.CancelRead(quic.StreamErrorCode(http3.ErrCodeRequestCanceled))
		}
		if time.Sleep(time.Second); running.Load() != streams {
			t.Errorf("%d handlers run", running.Load())
		}
	})
}

func TestStreamsThatTheUpstreamAbortsAreNotTheClientsResets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const requests = 10
		r := newRig(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
			func(l *limits.Limits, _ *limits.Host) { l.ResetsPerConnection = requests / 2 })
		qc := r.quicSession()
		for range requests {
			if _, err := io.ReadAll(r.openStream(qc, http3Get)); err == nil {
				t.Error("an aborted response looked complete")
			}
		}
		check(t, qc.CloseWithError(0, ""))
		r.endsWith()
	})
}

func TestAMigratedConnectionKeepsItsSlotAndMovesItsFlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		moved, flows := netip.MustParseAddr("203.0.9.9"), make(chan netip.Addr, 8)
		r := newRig(t, func(w http.ResponseWriter, req *http.Request) { _, _ = io.WriteString(w, req.RemoteAddr) }, nil, func(c *Config) {
			c.OnFlow = func(flow guard.Flow, proven bool) {
				if proven {
					flows <- flow.Remote.Addr()
				}
			}
		})
		qc := r.quicSession()
		client := &http.Client{Transport: new(http3.Transport).NewClientConn(qc)}
		before := r.expect(http.StatusOK, client, nil, nil).body
		path, err := qc.AddPath(r.transportOver(r.udpFrom(moved)))
		check(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		check(t, path.Probe(ctx))
		check(t, path.Switch())
		r.eventually("the flow follows", func() bool { r.expect(http.StatusOK, client, nil, nil); return len(flows) == 2 })
		after := r.expect(http.StatusOK, client, nil, nil).body
		if <-flows != visitor || <-flows != moved || r.Datagrams.Usage().Flows != 1 || after != before {
			t.Errorf("%+v; the upstream saw %s, then %s", r.Datagrams.Usage(), before, after)
		}

		r.Guard.Report(time.Now(), guard.Offence{Addr: moved, Rule: "test", Weight: guard.BanNow})
		r.CloseBanned()
		r.endsWith()
	})
}
