package web

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	h2 "golang.org/x/net/http2"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// site gives a rig the web profile, and then makes further changes.
func site(changes ...func(*limits.Limits, *limits.Host)) func(*limits.Limits, *limits.Host) {
	return func(l *limits.Limits, h *limits.Host) {
		*l, *h, _ = limits.Profile("web")
		for _, change := range changes {
			change(l, h)
		}
	}
}

// pages answers with the verdict that the request's header Want names.
func pages(w http.ResponseWriter, r *http.Request) {
	w.Header()[verdictHeader] = r.Header["Want"]
	_, _ = io.WriteString(w, r.RequestURI)
}

func film(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, filmBytes)) }

const filmBytes = 24 << 20

// say sends text on a connection of its own, and returns all that comes back.
func (r *rig) say(conn net.Conn, text string) string {
	reply, _ := io.ReadAll(r.send(conn, text))
	conn.Close()
	return string(reply)
}

func TestOddnessIsAnsweredAndBannedOnlyInAFlood(t *testing.T) {
	for name, c := range map[string]struct {
		secure        bool
		text, reply   string
		honest, flood int
	}{
		"a stray percent sign": {true, "GET /50%-off HTTP/1.0\r\n\r\n", "/50%-off", 200, 0},
		"plain HTTP":           {false, "GET / HTTP/1.1\r\n\r\n", "HTTPS", 50, 600},
		"an overlong URL":      {true, "GET /" + strings.Repeat("a", 50_000) + " HTTP/1.1\r\n\r\n", " 431 ", 50, 600},
		"a space in a link":    {true, "GET /a b HTTP/1.1\r\n\r\n", " 400 ", 50, 100},
		"no Host":              {true, "GET / HTTP/1.1\r\n\r\n", "no Host header", 50, 100},
		"a hello of SSL 2":     {false, "\x80\x2e\x01\x03\x01", "", 50, 100},
		"a page's video call":  {false, "\x00\x03\x00\x08\x21", "", 100, 600},
		"garbage":              {false, "SSH-2.0-OpenSSH\r\n", "", 10, 20},
	} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, pages, site())
			try := func() string {
				conn := r.dial()
				if c.secure {
					conn = r.secure(conn)
				}
				return r.say(conn, c.text)
			}
			for range c.honest {
				if reply := try(); !strings.Contains(reply, c.reply) || r.events(events.Banned) != nil {
					t.Fatalf("reply %q, bans %q", reply, r.events(events.Banned))
				}
			}
			for n := 0; n < c.flood && r.Guard.Usage().Bans == 0; n++ {
				if conn := r.dial(); c.secure {
					_, _ = io.WriteString(tls.Client(conn, &tls.Config{InsecureSkipVerify: true}), c.text)
					synctest.Wait()
					conn.Close()
				} else {
					_, _ = io.WriteString(conn, c.text)
					synctest.Wait()
				}
			}
			if banned := r.Guard.Usage().Bans > 0; banned != (c.flood > 0) {
				t.Errorf("banned = %v after %d more", banned, c.flood)
			}
		})
	}
}

func TestScrollingAGalleryIsNoFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, hold, site())
		session, framer := r.http2Session()
		go func() { _, _ = io.Copy(io.Discard, session) }()
		const thumbnails, rounds = 40, 60
		for round := range uint32(rounds) {
			for n := range uint32(thumbnails) {
				check(t, writeGet(framer, round*thumbnails+n))
			}
			time.Sleep(time.Second / 2)
			for n := range uint32(thumbnails) {
				check(t, framer.WriteRSTStream(2*(round*thumbnails+n)+1, h2.ErrCodeCancel))
			}
		}
		if served := r.Journal.Totals.Requests.Load(); served != thumbnails*rounds || r.events(events.Scored) != nil {
			t.Errorf("served %d, scored %q", served, r.events(events.Scored))
		}
	})
}

func TestAPausedFilmResumesUnlessSlotsRunShort(t *testing.T) {
	for _, crowded := range []bool{false, true} {
		everyVersion(t, func(t *testing.T, major int) {
			r := newRig(t, film, site(func(l *limits.Limits, h *limits.Host) { h.Connections, l.HandshakeTimeout = 20, time.Hour }))
			response, err := r.client(major).Get("https://" + serverAddr.String())
			check(t, err)
			defer response.Body.Close()
			time.Sleep(3 * time.Minute)
			for n := byte(0); crowded && n < 14; n++ {
				r.dialFrom(netip.AddrFrom4([4]byte{203, 0, n, 1}))
			}
			time.Sleep(2 * time.Second)
			if n, err := io.Copy(io.Discard, response.Body); (n == filmBytes) == crowded || (err == nil) == crowded || r.events(events.Banned) != nil {
				t.Errorf("crowded = %v: %d bytes, %v", crowded, n, err)
			}
		})
	}
}

func TestManyStalledConnectionsGetNoPatience(t *testing.T) {
	for name, text := range map[string]string{
		"heads":     "GET / HTTP/1.1\r\nHost",
		"bodies":    "POST /up HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n",
		"responses": "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
	} {
		run(t, name, func(t *testing.T) {
			r, began := newRig(t, func(w http.ResponseWriter, r *http.Request) {
				drain(w, r)
				_, _ = w.Write(make([]byte, 4*socketBuffer))
			}, site()), time.Now()
			for range 50 {
				r.send(r.secure(r.dial()), text)
			}
			if r.eventually("it is banned", func() bool { return r.Guard.Usage().Bans > 0 }); time.Since(began) > 3*time.Minute {
				t.Errorf("it took %v", time.Since(began))
			}
		})
	}
}

func TestAStalledUploadEndsOnlyItsOwnStream(t *testing.T) {
	for _, major := range []int{2, 3} {
		run(t, fmt.Sprint("HTTP", major), func(t *testing.T) {
			r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Unread") != "" {
					hold(w, r)
				}
				drain(w, r)
			}, site())
			client, failed := r.client(major), make(chan error, 8)
			r.expect(http.StatusOK, client, nil, nil)
			for range 3 {
				go func() { _, _ = r.post(client, &drip{count: 1000, size: 1 << 20}, http.Header{"Unread": {"1"}}) }()
			}
			go func() {
				_, err := r.post(client, &drip{count: 1, size: 1, pause: 10 * time.Minute}, nil)
				failed <- err
			}()
			for range 4 {
				time.Sleep(10 * time.Second)
				r.expect(http.StatusOK, client, bytes.NewReader(make([]byte, 1<<20)), nil)
			}
			err := <-failed
			if closed := r.events(events.Closed); err == nil || !slices.Equal(closed, []string{"a request timed out"}) || r.events(events.Scored) != nil {
				t.Errorf("closed %q, scored %q", closed, r.events(events.Scored))
			}
		})
	}
}

func TestGoodTrafficWeighsAgainstBad(t *testing.T) {
	everyVersion(t, func(t *testing.T, major int) {
		r := newRig(t, pages, site())
		neighbour, offender, bad := r.client(major), r.client(major), http.Header{"Want": {"bad"}}
		for range 50 {
			r.expect(http.StatusOK, neighbour, nil, nil)
		}
		for range 6 {
			r.expect(http.StatusOK, offender, nil, bad)
			time.Sleep(10 * time.Millisecond)
		}
		r.expect(http.StatusOK, neighbour, nil, nil)
		if s, u := r.Guard.Explain(time.Now(), visitor), r.Guard.Usage(); s.Banned || s.ConnectionCap != 128-6 || u.Verdicts[guard.Admit] != 1+6 {
			t.Errorf("%d connections, %+v", u.Verdicts[guard.Admit], s)
		}
		for n := 0; r.Guard.Usage().Bans == 0; n++ {
			if time.Sleep(10 * time.Millisecond); n == 50 {
				t.Fatal("harm is most of its traffic, and it is not banned")
			}
			_, _ = r.post(offender, nil, bad)
		}
	})
}

func TestTheUpstreamsBanHoldsUnlessAPageAskedForIt(t *testing.T) {
	for name, c := range map[string]struct {
		header http.Header
		want   []time.Duration
	}{
		"the ladder":   {http.Header{"Want": {"ban"}}, []time.Duration{time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour}},
		"a length":     {http.Header{"Want": {"ban; for=1d"}}, []time.Duration{24 * time.Hour}},
		"a bad length": {http.Header{"Want": {"ban; for=soon"}}, []time.Duration{time.Minute}},
		"cross-site":   {http.Header{"Want": {"ban; for=1d"}, "Sec-Fetch-Site": {"cross-site"}}, []time.Duration{time.Minute, 5 * time.Minute, 15 * time.Minute, 15 * time.Minute}},
	} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, pages, site())
			for _, want := range c.want {
				client := r.client(1)
				for range 3 {
					r.expect(http.StatusOK, client, nil, nil)
				}
				r.expect(http.StatusOK, client, nil, c.header)
				banned := func(after time.Duration) bool { return r.Guard.Explain(time.Now().Add(after), visitor).Banned }
				if !banned(want-time.Second) || banned(want) {
					t.Errorf("the ban does not last %v: %q", want, r.events(events.Banned))
				}
				time.Sleep(want)
			}
		})
	}
}

func TestABusyClientMayTakeItsHandshakesInTurn(t *testing.T) {
	for name, works := range map[string]bool{"one by one": true, "never": false} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, pages, site())
			var sockets []net.Conn
			for range 50 {
				sockets = append(sockets, r.dial())
			}
			for _, socket := range sockets {
				if time.Sleep(400 * time.Millisecond); works {
					r.secure(socket)
				}
			}
			if banned := r.Guard.Usage().Bans > 0; banned == works || works && r.events(events.Scored) != nil {
				t.Errorf("banned = %v, scored %q", banned, r.events(events.Scored))
			}
		})
	}
}

func TestManyLateStreamsAreWaitedForOnlyWhileTheirConnectionMoves(t *testing.T) {
	for name, moves := range map[string]bool{"a slow link": true, "a slow loris": false} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 60_000)) }, site())
			session, framer := r.http2Session()
			go func() { _, _ = io.Copy(io.Discard, session) }()
			check(t, framer.WriteSettings(h2.Setting{ID: h2.SettingInitialWindowSize}))
			check(t, framer.WriteWindowUpdate(0, 1<<30))
			for n := range uint32(50) {
				check(t, writeGet(framer, n))
			}
			for n := range uint32(10) {
				if time.Sleep(10 * time.Second); moves {
					check(t, framer.WriteWindowUpdate(2*n+1, 60_000))
				}
			}
			if cut := r.events(events.Closed) != nil; cut == moves {
				t.Errorf("closed %q", r.events(events.Closed))
			}
		})
	}
}

func TestWhatFollowsARequestIsNotTakenForASlowHead(t *testing.T) {
	for name, text := range map[string]string{
		"line breaks":    "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\na\r\n\r\n",
		"an unread body": "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 999999\r\n\r\na",
	} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, func(http.ResponseWriter, *http.Request) { time.Sleep(9 * time.Second) }, site())
			socket := r.dial()
			if r.send(r.secure(socket), text); name == "an unread body" {
				r.send(socket, "\x17\x03\x03\x10\x00partial")
			}
			r.endsWith()
		})
	}
}
