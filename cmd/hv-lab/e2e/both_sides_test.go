package e2e

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/http2"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

// An act is done on a new connection, and returns when it has had its answer.
type act func(conn net.Conn)

func overTLS(protocol string, then act) act {
	return func(conn net.Conn) {
		if session := tls.Client(conn, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{protocol}}); session.Handshake() == nil {
			then(session)
		}
	}
}

func saying(text string) act {
	return func(conn net.Conn) {
		_, _ = io.WriteString(conn, text)
		_, _ = io.Copy(io.Discard, conn)
	}
}

// cancelling asks for so many pages, cancels each, and waits for the answer to a ping.
func cancelling(streams uint32) act {
	return overTLS("h2", func(conn net.Conn) {
		const getRoot = "\x82\x87\x84"
		framer := http2.NewFramer(conn, conn)
		_, _ = io.WriteString(conn, http2.ClientPreface)
		err := framer.WriteSettings()
		for id := uint32(1); id < 2*streams && err == nil; id += 2 {
			_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: []byte(getRoot), EndHeaders: true, EndStream: true})
			err = framer.WriteRSTStream(id, http2.ErrCodeCancel)
		}
		_ = framer.WritePing(false, [8]byte{})
		for frame, err := framer.ReadFrame(); err == nil && frame.Header().Type != http2.FramePing; {
			frame, err = framer.ReadFrame()
		}
	})
}

// perform has so many clients each do an act so many times, or until ctx ends.
func perform(ctx context.Context, v *lab.Visitor, clients, times int, do act) {
	var all sync.WaitGroup
	for range clients {
		all.Go(func() {
			for n := 0; n < times && ctx.Err() == nil; n++ {
				if conn, err := v.Connect(ctx); err == nil {
					stop := context.AfterFunc(ctx, func() { conn.Close() })
					do(conn)
					stop()
					conn.Close()
				}
			}
		})
	}
	all.Wait()
}

func TestEachFloodIsDroppedAndItsHonestLookalikeIsNot(t *testing.T) {
	t.Parallel()
	slowHead, handshake := overTLS("http/1.1", saying("GET / HTTP/1.1\r\nHost")), overTLS("h2", func(net.Conn) {})
	type conduct struct {
		clients, times int
		do             act
	}
	for name, c := range map[string]struct{ honest, hostile conduct }{
		"slow loris":  {conduct{6, 1, slowHead}, conduct{60, 3, slowHead}},
		"garbage":     {conduct{1, 30, saying("GET / HTTP/1.1\r\n\r\n")}, conduct{4, 50, saying("\xde\xad\xbe\xef garbage")}},
		"rapid reset": {conduct{1, 1, cancelling(800)}, conduct{2, 50, cancelling(20_000)}},
		"handshakes":  {conduct{6, 8, handshake}, conduct{16, 1000, func(conn net.Conn) { _ = tls.Client(hangingUp{conn}, &tls.Config{ServerName: "a"}).Handshake() }}},
	} {
		t.Run(name, func(t *testing.T) {
			r := beforeSite(t, "")
			honest, hostile := r.visitor(families["ipv4"].good), r.visitor(families["ipv4"].bad)
			ctx, stop := context.WithCancel(t.Context())
			var attack sync.WaitGroup
			defer attack.Wait()
			defer stop()
			attack.Go(func() { perform(ctx, hostile, c.hostile.clients, c.hostile.times, c.hostile.do) })
			perform(ctx, honest, c.honest.clients, c.honest.times, c.honest.do)
			r.eventually("someone is banned", func() bool { return len(query[[]control.Ban](r, "bans")) > 0 })
			r.eventually("the kernel drops the attacker", func() bool { return hostile.Dropped(ctx, lab.Port) })
			if bans := query[[]control.Ban](r, "bans"); len(bans) != 1 || bans[0].Prefix.Addr() != hostile.Addr {
				t.Errorf("%+v", bans)
			}
			r.browser(honest, 2).gets(http.StatusOK, "/")
		})
	}
}

// hangingUp lets a ClientHello out, and reads no answer.
type hangingUp struct{ net.Conn }

func (hangingUp) Read([]byte) (int, error) { return 0, io.EOF }

func TestHealthyMeansThatVisitorsAreServed(t *testing.T) {
	r := started(t, siteSettings+"host.connections = 20\nhost.reserve = 0\nlimits.tighten = false\n")
	r.refuses("status --check", "upstream: it cannot be reached")
	v := r.visitor(families["ipv4"].good)
	first := r.browser(v, 2)
	first.gets(http.StatusBadGateway, "/")
	hostSite(t, r.lab)
	first.gets(http.StatusOK, "/")
	r.do("status --check")

	for range 19 {
		r.browser(v, 2).gets(http.StatusOK, "/")
	}
	r.refuses("status --check", "every slot")
	if s := query[control.Status](r, "status"); strings.Join(s.Pressure, " ") != "connections" || s.Proxy.Unanswered != 1 || s.Proxy.Responses["2xx"] != 20 {
		t.Errorf("%q, %+v", s.Pressure, s.Proxy)
	}
	newcomer := r.visitor("203.0.113.9")
	r.eventually("why expects it to get in", func() bool { return query[control.Why](r, "why 203.0.113.9").Verdict == "admit" })
	r.browser(newcomer, 2).gets(http.StatusOK, "/")

	r.refuses("allow add 0.0.0.0/0", "--force")
	r.do("allow add 10.0.0.0/8")
	r.do("allow add ::/0 --force")
	if status := r.do("status"); strings.Count(status, "protection is off") != 1 {
		t.Error(status)
	}
}
