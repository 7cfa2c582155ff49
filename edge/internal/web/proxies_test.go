package web

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pires/go-proxyproto"
	h2 "golang.org/x/net/http2"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/message"
)

func forwarding(lines ...string) http.Header { return http.Header{"X-Forwarded-For": lines} }

func forwardingFields(lines ...string) (header message.Header) {
	for _, line := range lines {
		header.Add("x-forwarded-for", line)
	}
	return header
}

var inTen = netip.MustParsePrefix("10.0.0.0/8").Contains

func TestForwardedForIsReadFromTheRight(t *testing.T) {
	for lines, want := range map[string]string{
		"":                                   "invalid IP",
		"192.0.2.1":                          "192.0.2.1",
		"6.6.6.6, 192.0.2.1":                 "192.0.2.1",
		"6.6.6.6\n192.0.2.1":                 "192.0.2.1",
		"6.6.6.6,192.0.2.1\n10.0.0.1 ,\t,\n": "192.0.2.1",
		"junk, 192.0.2.1:4711, 10.0.0.1:80":  "192.0.2.1",
		"[2001:db8::1]:443":                  "2001:db8::1",
		"[2001:DB8::1]":                      "2001:db8::1",
		"2001:db8::1:443":                    "2001:db8::1:443",
		"fe80::1%eth0":                       "fe80::1",
		"192.0.2.1, ::ffff:10.0.0.1":         "192.0.2.1",
		"10.0.0.2, 10.0.0.1":                 "10.0.0.2",
		"6.6.6.6, unknown":                   "invalid IP",
		"6.6.6.6, unknown, 10.0.0.1":         "10.0.0.1",
		"6.6.6.6" + strings.Repeat(",10.0.0.1", mostForwardingHops): "10.0.0.1",
	} {
		if got := forwardedClient(forwardingFields(strings.Split(lines, "\n")...), inTen); got.String() != want {
			t.Errorf("%q: %v, want %s", lines, got, want)
		}
	}
}

func FuzzForwardedFor(f *testing.F) {
	f.Add("6.6.6.6, [::1]:80", "10.0.0.1,")
	f.Add("[", "::ffff:1.2.3.4%x, \"")
	f.Fuzz(func(t *testing.T, first, second string) {
		if got := forwardedClient(forwardingFields(first, second), inTen); got.Is4In6() || got.Zone() != "" || got.IsValid() && got != forwardedClient(forwardingFields(first+","+second), inTen) {
			t.Errorf("%v is not canonical, or depends on the line breaks", got)
		}
		for _, header := range []message.Header{forwardingFields(first, second+", 192.0.2.1"), forwardingFields(first, second, "192.0.2.1:1", "10.0.0.1")} {
			if got := forwardedClient(header, inTen); got.String() != "192.0.2.1" {
				t.Errorf("a client passed itself off as %v", got)
			}
		}
	})
}

// proxiedRig trusts the visitor as a proxy. Its upstream names the client, and gives the verdict asked for.
func proxiedRig(t *testing.T, proxyProtocol bool, change func(*limits.Limits, *limits.Host)) *rig {
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set(verdictHeader, req.Header.Get("Want"))
		drain(w, req)
		_, _ = io.WriteString(w, netip.MustParseAddrPort(req.RemoteAddr).Addr().String())
	}, change, func(c *Config) { c.ProxyProtocol, c.ForwardedFor = proxyProtocol, !proxyProtocol })
	r.allowed.Set([]bans.AllowEntry{
		{Prefix: cidr.Single(visitor), Kind: bans.AllowProxy}, {Prefix: netip.MustParsePrefix("127.0.0.1/32"), Kind: bans.AllowLoopback},
	})
	return r
}

func (r *rig) eventsOf(addr string, kind events.Kind) (found int) {
	for _, e := range r.Journal.Recent(r.Guard.Source(netip.MustParseAddr(addr))) {
		if e.Kind == kind {
			found += e.Count
		}
	}
	return found
}

func TestAForwardedClientIsBannedAlone(t *testing.T) {
	everyVersion(t, func(t *testing.T, major int) {
		r := proxiedRig(t, false, nil)
		client := r.client(major)
		r.expect(http.StatusOK, client, nil, nil)
		first := r.Conns()[0]
		// Loopback that a proxy supplied earns no exemption.
		for _, bad := range []string{"192.0.2.66", "2001:db8::66", "127.0.0.1"} {
			r.expect(http.StatusOK, client, nil, http.Header{"X-Forwarded-For": {"192.0.2.1", bad}, "Want": {"ban"}})
			r.CloseBanned()
			r.expect(http.StatusForbidden, client, nil, forwarding(bad))
			if a := r.expect(http.StatusOK, client, nil, forwarding(bad, "192.0.2.1")); a.body != "192.0.2.1" || a.header.Get("Alt-Svc") != "" {
				t.Errorf("%+v", a)
			}
		}
		r.expect(http.StatusOK, client, nil, http.Header{"Want": {"ban"}})
		r.expect(http.StatusOK, client, nil, nil)
		if r.events(events.Banned) != nil || first.Ended() {
			t.Errorf("the proxy suffered: %+v", r.Journal.Recent(r.Guard.Source(visitor)))
		}
	})
}

func TestOnlyATrustedProxyIsBelieved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := proxiedRig(t, false, nil)
		r.allowed.Set(nil)
		if a := r.expect(http.StatusOK, r.client(1), nil, forwarding("192.0.2.1")); a.body != visitor.String() {
			t.Errorf("the upstream saw %s", a.body)
		}
	})
}

func TestASlowForwardedRequestCostsOnlyItsStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := proxiedRig(t, false, nil)
		client := r.client(2)
		if a, err := r.post(client, &drip{count: 500, size: 1, pause: time.Second}, forwarding("192.0.2.66")); err == nil {
			t.Errorf("answered %d", a.status)
		}
		conns := r.Conns()
		r.expect(http.StatusOK, client, nil, forwarding("192.0.2.1"))
		if len(conns) != 1 || conns[0].Ended() || r.eventsOf("192.0.2.66", events.Scored) != 1 || r.events(events.Scored) != nil {
			t.Errorf("%d connections, %d offences", len(conns), r.Journal.Totals.Offences.Load())
		}
	})
}

func TestAnUnreadForwardedResponseCostsOnlyItsStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := proxiedRig(t, false, nil)
		_, framer := r.http2Session()
		check(t, framer.WriteSettings(h2.Setting{ID: h2.SettingInitialWindowSize}))
		block := packedGet + "\x00\x0fx-forwarded-for\x09192.0.2.1"
		check(t, framer.WriteHeaders(h2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte(block), EndHeaders: true, EndStream: true}))
		for {
			frame, err := framer.ReadFrame()
			check(t, err)
			if frame.Header().Type == h2.FrameRSTStream {
				return
			}
		}
	})
}

func proxyV2(t *testing.T, command proxyproto.ProtocolVersionAndCommand, client string, padding int) string {
	from := net.TCPAddrFromAddrPort(netip.MustParseAddrPort(client))
	header := proxyproto.HeaderProxyFromAddrs(2, from, from)
	if header.Command = command; padding > 0 {
		check(t, header.SetTLVs([]proxyproto.TLV{{Type: proxyproto.PP2_TYPE_NOOP, Value: make([]byte, padding)}}))
	}
	text, err := header.Format()
	check(t, err)
	return string(text)
}

// prefixed sends its prefix in one segment with the first write.
type prefixed struct {
	net.Conn
	prefix string
}

func (p *prefixed) Write(b []byte) (int, error) {
	_, err := io.WriteString(p.Conn, p.prefix+string(b))
	p.prefix = ""
	return len(b), err
}

// behind returns the client that the upstream sees behind this PROXY header, or nothing if it is refused.
func (r *rig) behind(header, want string) string {
	session := tls.Client(&prefixed{r.dial(), header}, &tls.Config{InsecureSkipVerify: true})
	defer session.Close()
	if _, err := io.WriteString(session, "GET / HTTP/1.1\r\nHost: x\r\nWant: "+want+"\r\n\r\n"); err != nil {
		return ""
	}
	response, err := http.ReadResponse(bufio.NewReader(session), nil)
	check(r.T, err)
	defer response.Body.Close()
	client, err := io.ReadAll(response.Body)
	check(r.T, err)
	return string(client)
}

func TestProxyHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := proxiedRig(t, true, nil)
		const fills = listener.LongestProxyHeader - 16 - 12 - 3
		for header, want := range map[string]string{
			"PROXY TCP4 192.0.2.1 192.0.2.2 1 443\r\n":                    "192.0.2.1",
			"PROXY TCP6 2001:db8::1 2001:db8::2 1 443\r\n":                "2001:db8::1",
			"PROXY UNKNOWN\r\n":                                           visitor.String(),
			proxyV2(t, proxyproto.PROXY, "[2001:db8::1]:1", 0):            "2001:db8::1",
			proxyV2(t, proxyproto.LOCAL, "192.0.2.1:1", 0):                visitor.String(),
			proxyV2(t, proxyproto.PROXY, "192.0.2.1:1", fills):            "192.0.2.1",
			proxyV2(t, proxyproto.PROXY, "192.0.2.1:1", fills+1):          "",
			proxyV2(t, proxyproto.PROXY, "0.0.0.0:1", 0):                  "",
			"PROXY TCP4 192.0.2.1 192.0.2.2 1 65536\r\n":                  "",
			"PROXY " + strings.Repeat("x", 2*listener.LongestProxyHeader): "",
			"": "",
		} {
			if got := r.behind(header, ""); got != want {
				t.Errorf("%q: the upstream saw %q, want %q", header, got, want)
			}
		}
		r.allowed.Set(nil)
		if got := r.behind("PROXY UNKNOWN\r\n", ""); got != "" || r.Journal.Totals.Offences.Load() != 0 {
			t.Errorf("a stranger was served as %q; %d offences", got, r.Journal.Totals.Offences.Load())
		}
	})
}

func TestTheClientOfAProxyHeaderIsBannedEvenIfLoopback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := proxiedRig(t, true, nil)
		for header, allowed := range map[string]bool{"PROXY TCP4 127.0.0.1 192.0.2.2 1 443\r\n": false, "PROXY UNKNOWN\r\n": true} {
			if first, second := r.behind(header, "ban"), r.behind(header, ""); first == "" || (second != "") != allowed {
				t.Errorf("%q: served as %q, then as %q", header, first, second)
			}
		}
	})
}

func TestWaitingForProxyHeadersIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := proxiedRig(t, true, func(_ *limits.Limits, h *limits.Host) { h.ProxyHeaders = 2 })
		silent := []net.Conn{r.dial(), r.dial()}
		r.dial()
		for _, conn := range silent {
			_, _ = io.ReadAll(conn)
		}
		r.eventually("all three are refused", func() bool { return len(r.events(events.Refused)) == 3 })
		if refused := strings.Join(r.events(events.Refused), ";"); strings.Count(refused, "too many") != 1 || r.behind("PROXY UNKNOWN\r\n", "") == "" {
			t.Errorf("refused: %s", refused)
		}
	})
}
