package e2e

import (
	"bufio"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

// Pebble validates from its process's network, so this program runs again as pebble, in the lab's world.
const pebbleEnv = "HV_LAB_PEBBLE_SECONDS"

func init() {
	if seconds, err := strconv.ParseUint(os.Getenv(pebbleEnv), 10, 32); err == nil {
		log.Fatal(servePebble(seconds))
	}
}

// servePebble prints its root, and serves ACME on the inherited listener. Every name resolves to the lab's host.
func servePebble(shortLife uint64) error {
	listener, err := net.FileListener(os.NewFile(3, "acme"))
	if err != nil {
		return err
	}
	resolver, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() {
		log.Fatal(dns.ActivateAndServe(resolver, nil, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			_ = w.WriteMsg(dnsAnswer(query, lab.Host4))
		})))
	}()
	quiet, store := log.New(io.Discard, "", 0), db.NewMemoryStore()
	issuer := ca.New(quiet, store, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {}, "shortlived": {ValidityPeriod: shortLife}})
	validator := va.New(quiet, 80, lab.Port, true, resolver.Addr().String(), store)
	front := wfe.New(quiet, store, validator, issuer, nil, true, false, 0, 0)
	fmt.Println(base64.StdEncoding.EncodeToString(issuer.GetRootCert(0).DER))
	return http.Serve(listener, front.Handler())
}

func dnsAnswer(query *dns.Msg, addrs ...netip.Addr) *dns.Msg {
	answer := new(dns.Msg).SetReply(query)
	for _, addr := range addrs {
		if q := query.Question[0]; q.Qtype == dns.TypeA {
			answer.Answer = append(answer.Answer, &dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: q.Qclass}, A: addr.AsSlice()})
		}
	}
	return answer
}

func listenIn(t *testing.T, ns *nettest.Namespace, addr string) (l net.Listener) {
	t.Helper()
	check(t, ns.Do(func() (err error) { l, err = net.Listen("tcp", addr); return err }))
	t.Cleanup(func() { l.Close() })
	return l
}

// fakeService serves HTTPS on the host's loopback. All of them share one certificate.
func fakeService(t *testing.T, l *lab.Lab, handler http.HandlerFunc) *httptest.Server {
	t.Helper()
	server := &httptest.Server{
		Listener: listenIn(t, l.Host, "127.0.0.1:0"),
		Config:   &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)},
	}
	server.StartTLS()
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return server
}

func writeRoots(t *testing.T, roots ...*x509.Certificate) string {
	t.Helper()
	var text []byte
	for _, root := range roots {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Raw})...)
	}
	path := filepath.Join(t.TempDir(), "roots.pem")
	check(t, os.WriteFile(path, text, 0o600))
	return path
}

// trust makes roots the appliance's system roots.
func (r *rig) trust(roots ...*x509.Certificate) {
	r.Env = append(r.Env, "SSL_CERT_FILE="+writeRoots(r.T, roots...))
}

// The authority validates from these. The gateway's own addresses would be exempt from every limit.
var validators = map[netip.Addr]netip.Addr{
	lab.Host4: netip.MustParseAddr("203.0.113.9"),
	lab.Host6: netip.MustParseAddr("2001:db8:ca::9"),
}

const (
	ordering   = "/order-plz"
	validating = "/chalZ/"
)

// authority is pebble, behind a proxy in which a test can intercept requests.
type authority struct {
	*httptest.Server
	root   *x509.Certificate
	caFile string
	orders atomic.Int32
	// interceptor sees each request first, and reports whether it has answered it.
	interceptor atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
}

func newAuthority(t *testing.T, l *lab.Lab, shortLife time.Duration) *authority {
	t.Helper()
	for host, from := range validators {
		_, err := l.Visitor(from)
		check(t, err)
		check(t, l.World.Do(func() error {
			link, err := netlink.LinkByName("eth0")
			if err != nil {
				return err
			}
			return netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: netlink.NewIPNet(host.AsSlice()), Src: from.AsSlice()})
		}))
	}
	listener := listenIn(t, l.World, "127.0.0.1:0")
	a := &authority{root: startPebble(t, l, listener, shortLife)}
	pebble := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: listener.Addr().String()})
	pebble.Transport = &http.Transport{DialContext: l.World.Dialer(netip.Addr{}), DisableKeepAlives: true}
	pebble.ErrorLog = log.New(io.Discard, "", 0)
	a.Server = fakeService(t, l, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == ordering {
			a.orders.Add(1)
		}
		if interceptor := a.interceptor.Load(); interceptor == nil || !(*interceptor)(w, r) {
			r.Header.Set("X-Forwarded-Proto", "https")
			pebble.ServeHTTP(w, r)
		}
	})
	a.caFile = writeRoots(t, a.Certificate())
	return a
}

func startPebble(t *testing.T, l *lab.Lab, listener net.Listener, shortLife time.Duration) *x509.Certificate {
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	inherited, err := listener.(*net.TCPListener).File()
	check(t, err)
	defer inherited.Close()
	pebble := exec.CommandContext(t.Context(), self)
	pebble.ExtraFiles = []*os.File{inherited}
	pebble.Env = []string{fmt.Sprintf("%s=%.0f", pebbleEnv, shortLife.Seconds()), "PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0", "PEBBLE_AUTHZREUSE=0"}
	output, err := pebble.StdoutPipe()
	check(t, err)
	check(t, l.World.Start(pebble))
	t.Cleanup(func() { _ = pebble.Wait() })
	line, err := bufio.NewReader(output).ReadString('\n')
	check(t, err)
	der, err := base64.StdEncoding.DecodeString(line)
	check(t, err)
	root, err := x509.ParseCertificate(der)
	check(t, err)
	return root
}

// intercept has answer handle requests under path, for as long as it reports true.
func (a *authority) intercept(path string, answer func(http.ResponseWriter, *http.Request) bool) {
	a.interceptor.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		return strings.HasPrefix(r.URL.Path, path) && answer(w, r)
	}))
}

// settings returns the [tls] section that orders names from this authority.
func (a *authority) settings(names ...string) string {
	return fmt.Sprintf("[tls]\nacme_for = [\"%s\"]\nacme_agree_terms = true\nacme_email = \"ops@lab.example\"\nacme_directory = %q\nacme_ca_file = %q\n",
		strings.Join(names, `", "`), a.URL+"/dir", a.caFile)
}
