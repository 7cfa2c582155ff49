package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

const (
	haproxyPort     = 9000
	trustingHAProxy = "\n[lists]\ntrusted_proxies = [\"198.18.9.9\", \"2001:db8:a9:9::1\"]\n[limits]\nscore_drain = 0"
	haproxyConfig   = `
global
	nbthread 1
	maxconn 100
listen edge
	timeout connect 1m
	timeout client 5m
	timeout server 5m
	bind %v
	%s
	server edge %v source %v %s
`
	forwardingFor = "mode http\n\toption forwardfor\n\thttp-reuse always"
)

// behindHAProxy starts HAProxy outside the host, and returns a maker of its clients.
func (s familyRig) behindHAProxy(scheme, mode, options string) (proxy *lab.Visitor, through func(*lab.Visitor) *browser) {
	proxy = s.at(9, 9)
	frontend := netip.AddrPortFrom(proxy.Addr, haproxyPort)
	path := filepath.Join(s.TempDir(), "haproxy.cfg")
	check(s.T, os.WriteFile(path, fmt.Appendf(nil, haproxyConfig, frontend, mode, proxy.Target, netip.AddrPortFrom(proxy.Addr, 0), options), 0o600))
	launch(s.T, s.lab.World, "haproxy", "-db", "-f", path)
	s.awaitPort(s.lab.World, frontend.String())
	return proxy, func(v *lab.Visitor) *browser {
		b := s.browser(v, 2)
		b.base = scheme + "://" + frontend.String()
		return b
	}
}

func (b *browser) isSeenAs(v *lab.Visitor, claim *lab.Visitor) {
	b.Helper()
	if seen := b.gets(http.StatusOK, "/", "X-Forwarded-For", claim.Addr.String()).text; seen != v.Addr.String() {
		b.Errorf("the upstream saw %s, want %v", seen, v.Addr)
	}
}

func (s familyRig) onlyBanned(bad *lab.Visitor, others ...*lab.Visitor) {
	s.Helper()
	if !s.why(bad).Banned {
		s.Errorf("%v is not banned", bad.Addr)
	}
	for _, v := range others {
		s.unscored(v)
	}
}

func TestBehindHAProxyWithTheProxyProtocol(t *testing.T) {
	for _, option := range []string{"send-proxy", "send-proxy-v2"} {
		t.Run(option, func(t *testing.T) {
			beforeSite(t, "proxy_protocol = true"+trustingHAProxy).inBothFamilies(func(s familyRig) {
				proxy, through := s.behindHAProxy("https", "mode tcp", option)
				bad, good := s.at(1, 1), s.at(1, 2)
				abuser, neighbour := through(bad), through(good)
				abuser.isSeenAs(bad, good)
				neighbour.isSeenAs(good, bad)
				// Its one good request pays for the first.
				for range 5 {
					_, _ = abuser.fetch("/?verdict=bad") // The ban may overtake the answer.
				}
				if p, err := through(bad).fetch("/"); err == nil {
					s.Errorf("the banned client got %d", p.status)
				}
				neighbour.isSeenAs(good, bad)
				through(good).isSeenAs(good, bad)
				s.onlyBanned(bad, good, proxy)

				forger := s.at(1, 3)
				conn, err := forger.Connect(s.Context())
				if err == nil {
					defer conn.Close()
					fmt.Fprint(conn, "PROXY TCP4 192.0.2.77 192.0.2.1 1 443\r\n")
					err = tlsOver(conn).HandshakeContext(s.Context())
				}
				if err == nil {
					s.Error("a stranger's PROXY header was believed")
				}
			})
		})
	}
}

func TestBehindHAProxyWithForwardedFor(t *testing.T) {
	for name, protocol := range map[string]string{"HTTP1": "http/1.1", "HTTP2": "h2"} {
		t.Run(name, func(t *testing.T) {
			beforeSite(t, "forwarded_for = true"+trustingHAProxy).inBothFamilies(func(s familyRig) {
				proxy, through := s.behindHAProxy("http", forwardingFor, "ssl verify none pool-purge-delay 10m alpn "+protocol)
				bad, good := s.at(1, 1), s.at(1, 2)
				abuser, neighbour := through(bad), through(good)
				neighbour.isSeenAs(good, bad)
				abuser.isSeenAs(bad, good)
				before := s.why(proxy).Connections
				s.until("it is banned", func() bool {
					abuser.gets(http.StatusOK, "/?verdict=bad", "X-Forwarded-For", good.Addr.String())
					return s.why(bad).Banned
				})
				abuser.gets(http.StatusForbidden, "/", "X-Forwarded-For", good.Addr.String())
				neighbour.isSeenAs(good, bad)
				s.onlyBanned(bad, good, proxy)
				same := func(a, b control.Conn) bool { return a.Remote == b.Remote && b.Protocol == protocol }
				if after := s.why(proxy).Connections; len(before) != 1 || !slices.EqualFunc(before, after, same) {
					s.Errorf("want one %s connection throughout; before: %+v\nafter: %+v", protocol, before, after)
				}

				s.browser(good, 1).isSeenAs(good, bad)
				s.browser(proxy, 1).gets(http.StatusOK, "/?verdict=ban")
				s.refuses("ban "+proxy.Addr.String(), "trusted proxy")
				neighbour.isSeenAs(good, bad)
			})
		})
	}
}
