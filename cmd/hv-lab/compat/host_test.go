package compat

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel/nettest"
	"github.com/hv-edge/hv-edge/node"
)

// The addresses that fill bans, lists or allows.
const (
	visitorAddr    = "198.51.100.1"
	bannedByHand   = "198.51.100.2"
	repeatOffender = "198.51.100.3"
	knownOffender  = "198.51.100.4"
	pastOffender   = "2001:db8:7::1"
	bannedRemotely = "203.0.113.1"
	listed         = "203.0.113.65"
	allowed        = "203.0.113.129"
)

const metricsAddr = "127.0.0.1:9477"

func init() {
	// The authority need not validate, and so can run in this process.
	for name, value := range map[string]string{"PEBBLE_VA_ALWAYS_VALID": "1", "PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "0"} {
		os.Setenv(name, value)
	}
}

// host is one hv-edge in a private network, with the servers that it talks to.
type host struct {
	*testing.T
	*lab.Appliance
	lab *lab.Lab
	// binary is a link to the version in use.
	binary   string
	visitors map[string]*lab.Visitor

	authority, listServer *httptest.Server
	// accounts holds the URL of each account that the authority has seen.
	accounts sync.Map
	// peer is a second node, which also shares its bans through nats.
	peer     *lab.Appliance
	stopNATS func()

	selfSigned []byte
	post       post
}

type post struct {
	ID     string `json:"post_id"`
	Author string `json:"client_id"`
}

func newHost(t *testing.T, binary string) *host {
	nettest.Require(t, "nats-server")
	h := &host{T: t, binary: filepath.Join(t.TempDir(), "hv-edge"), visitors: map[string]*lab.Visitor{}}
	h.use(binary)
	var err error
	h.lab, err = lab.New(h.binary)
	check(t, err)
	t.Cleanup(func() { check(t, h.lab.Close()) })
	h.Appliance = h.install("")
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the daemon's log:\n%s", h.Log())
		}
	})

	nats := exec.Command("nats-server", "--addr", "127.0.0.1", "--jetstream", "--store_dir", t.TempDir())
	check(t, h.lab.Host.Start(nats))
	h.stopNATS = sync.OnceFunc(func() {
		check(t, nats.Process.Kill())
		_ = nats.Wait() // It reports the kill.
	})
	t.Cleanup(h.stopNATS)

	h.listServer = h.server(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "198.19.0.0/24") })
	h.listServer.Start()

	quiet, store := log.New(io.Discard, "", 0), db.NewMemoryStore()
	issuer := ca.New(quiet, store, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {}})
	pebble := wfe.New(quiet, store, va.New(quiet, 80, lab.Port, false, "", store), issuer, nil, false, false, 0, 0)
	routes := pebble.Handler()
	h.authority = h.server(func(w http.ResponseWriter, r *http.Request) {
		routes.ServeHTTP(w, r)
		if location := w.Header().Get("Location"); strings.Contains(location, "account") {
			h.accounts.Store(location, true)
		}
	})
	h.authority.StartTLS()
	h.write("authority.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: h.authority.Certificate().Raw})))
	return h
}

// use chooses the binary of later commands. A running daemon keeps its own.
func (h *host) use(binary string) {
	check(h.T, os.RemoveAll(h.binary))
	check(h.T, os.Symlink(binary, h.binary))
}

func (h *host) install(settings string) *lab.Appliance {
	a, err := h.lab.Install(settings)
	check(h.T, err)
	return a
}

// server returns one on the host's loopback, not yet started.
func (h *host) server(handler http.HandlerFunc) *httptest.Server {
	s := &httptest.Server{Config: &http.Server{Handler: handler}}
	check(h.T, h.lab.Host.Do(func() (err error) { s.Listener, err = net.Listen("tcp", "127.0.0.1:0"); return err }))
	h.Cleanup(s.Close)
	return s
}

const sharing = "[share]\nservers = 'nats://127.0.0.1:4222'\n"

// start runs the daemon, with a certificate from the authority if a name is given.
func (h *host) start(ladder, name string) {
	settings := fmt.Sprintf(`listen = ":443"
		metrics = %q
		%sname = "here"
		[limits]
		ladder = [%s]
		soft_ban = "1h"
		known_after = 1
		header_timeout = "1m"
		`, metricsAddr, sharing, ladder)
	if name != "" {
		settings += fmt.Sprintf("[tls]\nacme_for = %q\nacme_agree_terms = true\nacme_ca_file = 'authority.pem'\nacme_directory = '%s/dir'", name, h.authority.URL)
	}
	check(h.T, h.Configure(settings))
	check(h.T, h.Start())
	h.eventually("the node and the certificate are ready", func() bool {
		s := query[struct {
			control.Status
			Node node.Status
		}](h, "status")
		return s.Node.Ready && (name == "" || slices.Contains(s.Certificate.Names, name))
	})
}

const (
	longLadder      = `"1h", "2h", "3h", "4h", "5h", "6h"`
	certificateName = "edge.lab.example"
)

// fill has the daemon store something of every kind, and leaves it running.
func (h *host) fill() {
	h.start(`"1s"`, "")
	h.selfSigned = h.certificate()
	for _, addr := range []string{repeatOffender, pastOffender} {
		h.offend(addr, func(why control.Why) bool { return len(why.Bans)+len(why.PastBans) > 0 })
	}
	h.eventually("the first bans end", func() bool { return len(query[[]control.Ban](h, "bans")) == 0 })
	check(h.T, h.Stop())

	h.start(longLadder, certificateName)
	h.offend(repeatOffender, isBanned)
	check(h.T, h.visitor(knownOffender).Ping(h.Context()))
	h.eventually("the source is known", func() bool { return h.why(knownOffender).Standing.Known })
	if why := h.offend(knownOffender, isBanned); !why.Bans[0].Soft {
		h.Fatalf("want a soft ban, got %+v", why.Bans)
	}
	h.do("ban " + bannedByHand + " 2001:db8:bad::/48 --for forever --reason scraper")
	h.do("ban 203.0.113.128/25 --for 7d")
	h.do("allow add " + allowed)
	h.do("allow add 2001:db8:600d::/48 --for 2h")
	h.do("lists import --name copied --once " + h.write("copied.txt", listed+"\n2001:db8:1157::/48\n"))
	h.do("lists import --name friends --as allow " + h.write("friends.txt", "198.19.1.0/24\n"))
	h.do("lists import --name cdn --as proxies --once " + h.write("cdn.txt", "198.19.2.0/24\n"))
	h.do("lists import --name fetched --refresh 1d " + h.listServer.URL)
	h.post = query[post](h, "client post #compat")
	h.do("client feedback #compat " + h.post.ID + " like --since 1h")

	h.peer = h.install("listen = '127.0.0.1:8444'\nmetrics = ''\nbootstrap = '127.0.0.1:443'\n" + sharing + "name = 'there'")
	check(h.T, h.peer.Start())
	_, err := h.peer.Run("ban", bannedRemotely)
	check(h.T, err)
	h.eventually("the peer's ban arrives", func() bool { return h.why(bannedRemotely).Banned })
	h.eventually("the peer is listed", func() bool { return len(query[[]node.Peer](h, "peers")) > 0 })
}

func isBanned(why control.Why) bool { return why.Banned }

// offend floods the host from addr until done.
func (h *host) offend(addr string, done func(control.Why) bool) (why control.Why) {
	ctx, stop := context.WithCancel(h.Context())
	var flood sync.WaitGroup
	defer flood.Wait()
	defer stop()
	v := h.visitor(addr)
	flood.Go(func() {
		for ctx.Err() == nil {
			v.Flood(ctx)
		}
	})
	h.eventually(addr+" is banned", func() bool { why = h.why(addr); return done(why) })
	return why
}

func (h *host) why(addr string) control.Why { return query[control.Why](h, "why "+addr) }

func (h *host) certificate() []byte {
	session, err := h.visitor(lab.Gateway4.String()).ConnectTLS(h.Context())
	check(h.T, err)
	defer session.Close()
	return session.ConnectionState().PeerCertificates[0].Raw
}

func (h *host) visitor(addr string) *lab.Visitor {
	if h.visitors[addr] == nil {
		v, err := h.lab.Visitor(netip.MustParseAddr(addr))
		check(h.T, err)
		h.visitors[addr] = v
	}
	return h.visitors[addr]
}

func (h *host) do(line string) string {
	h.Helper()
	output, err := h.Appliance.Run(strings.Fields(line)...)
	check(h.T, err)
	return output
}

func query[T any](h *host, line string) T {
	h.Helper()
	result, err := lab.Query[T](h.Appliance, strings.Fields(line)...)
	check(h.T, err)
	return result
}

func (h *host) request(network, address, method, target string) (status int, body string) {
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (conn net.Conn, err error) {
			err = h.lab.Host.Do(func() (err error) { conn, err = net.Dial(network, address); return err })
			return conn, err
		},
	}}
	request, err := http.NewRequest(method, "http://hv-edge"+target, nil)
	check(h.T, err)
	response, err := client.Do(request)
	check(h.T, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(h.T, err)
	return response.StatusCode, string(text)
}

func (h *host) eventually(what string, holds func() bool) {
	h.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			h.Fatalf("never saw that %s", what)
		}
	}
}
