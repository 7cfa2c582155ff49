package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	endian "encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pierrec/lz4/v4"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/node"
)

const sixDays = 160 * time.Hour

func withAuthority(t *testing.T, shortLife time.Duration) (*rig, *authority) {
	t.Helper()
	l := newLab(t)
	return install(t, l, public), newAuthority(t, l, shortLife)
}

func (r *rig) startWith(settings string) {
	r.Helper()
	check(r.T, r.Configure(public+settings))
	check(r.T, r.Start())
}

func (r *rig) report() control.Status { return query[control.Status](r, "status") }

func (r *rig) awaitCertificate() {
	r.Helper()
	r.eventually("a certificate was issued", func() bool { return strings.Contains(r.Log(), "certificate obtained") })
}

func (r *rig) awaitProblem(words string) {
	r.Helper()
	r.eventually("status has the problem "+words, func() bool {
		s := r.report()
		return !s.Healthy && strings.Contains(strings.Join(s.Problems, "\n"), words)
	})
}

// servedChain asks from the gateway, which no limit covers.
func (r *rig) servedChain() []*x509.Certificate {
	r.Helper()
	session, err := r.visitor(lab.Gateway4.String()).ConnectTLS(r.Context())
	check(r.T, err)
	defer session.Close()
	return session.ConnectionState().PeerCertificates
}

func (a *authority) vouchesFor(t *testing.T, chain []*x509.Certificate, names ...string) {
	t.Helper()
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: chain[0].NotBefore}
	options.Roots.AddCert(a.root)
	for _, c := range chain[1:] {
		options.Intermediates.AddCert(c)
	}
	for _, options.DNSName = range names {
		_, err := chain[0].Verify(options)
		check(t, err)
	}
}

func TestACertificateIsIssuedAndOutlivesARestart(t *testing.T) {
	r, ca := withAuthority(t, sixDays)
	r.startWith(ca.settings("Node.Lab.Example.", "public"))
	r.awaitCertificate()
	chain := r.servedChain()
	ca.vouchesFor(t, chain, "node.lab.example", lab.Host4.String())
	if life := chain[0].NotAfter.Sub(chain[0].NotBefore); life > sixDays {
		t.Errorf("a life of %v is not the shortlived profile's", life)
	}
	for _, name := range []string{"account.json", "certificate.json"} {
		info, err := os.Stat(filepath.Join(r.Dir, "state", "acme", name))
		if check(t, err); info.Mode() != 0o600 {
			t.Errorf("%s has mode %v", name, info.Mode())
		}
	}

	r.Kill()
	check(t, r.Start())
	if !r.servedChain()[0].Equal(chain[0]) {
		t.Error("the restart changed the certificate")
	}
	r.eventually("the renewal is planned", func() bool { return r.report().Certificate.NextOrder != nil })
	if s := r.report(); !s.Healthy || s.Certificate.Origin != "acme" || time.Until(*s.Certificate.NextOrder) < 24*time.Hour || ca.orders.Load() != 1 {
		t.Errorf("after %d orders: %v, %+v", ca.orders.Load(), s.Problems, s.Certificate)
	}

	// One at a time, since pebble cannot match an order that holds both families.
	for i, name := range []string{lab.Host6.String(), "other.lab.example"} {
		check(t, r.Configure(public+ca.settings(name)))
		r.do("reload")
		r.eventually("there is one for "+name, func() bool { return strings.Count(r.Log(), "certificate obtained") > i })
		ca.vouchesFor(t, r.servedChain(), name)
	}
}

// announcedLeaf returns the first certificate of an announce's proof, or nil.
func announcedLeaf(envelope []byte) []byte {
	const header, compressed, methodLZ4 = 88, 1, 1
	payload := envelope[header:]
	if envelope[1]&compressed != 0 && payload[0] == methodLZ4 {
		block := payload[5:]
		payload = make([]byte, endian.LittleEndian.Uint32(payload[1:]))
		_, _ = lz4.UncompressBlock(block, payload)
	}
	var announce struct {
		Proof []byte `json:"proof_payload"`
	}
	if json.Unmarshal(payload, &announce) != nil || announce.Proof == nil {
		return nil
	}
	length, n := endian.Uvarint(announce.Proof[1:])
	return announce.Proof[1+n:][:length]
}

func TestARenewedCertificateIsServedAndAnnounced(t *testing.T) {
	r, ca := withAuthority(t, 12*time.Second)
	r.trust(ca.root)
	// The seed is away until the renewal, since a second announce would take a minute.
	var seed atomic.Pointer[node.Node]
	var announced atomic.Pointer[[]byte]
	server := fakeService(t, r.lab, func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil || seed.Load() == nil {
			panic(http.ErrAbortHandler)
		}
		if leaf := announcedLeaf(body); leaf != nil {
			announced.Store(&leaf)
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
		seed.Load().ServeHTTP(w, request)
	})
	address := netip.MustParseAddrPort(server.Listener.Addr().String())
	peer, err := node.Open(node.Config{StateDir: t.TempDir(), Address: address})
	check(t, err)
	t.Cleanup(func() { server.Close(); peer.Close() })
	r.startWith(fmt.Sprintf("bootstrap = %q\n", address) + ca.settings("public"))
	r.awaitCertificate()
	first := r.servedChain()[0]
	open, err := r.visitor("198.51.100.10").ConnectTLS(t.Context())
	check(t, err)
	defer open.Close()
	_, err = io.WriteString(open, "GET / HTTP/1.1\r\nHost: lab\r\n\r\n")
	check(t, err)

	r.eventually("it was renewed", func() bool { return strings.Count(r.Log(), "certificate obtained") > 1 })
	seed.Store(peer)
	renewed := r.servedChain()
	if ca.vouchesFor(t, renewed, lab.Host4.String()); !renewed[0].NotAfter.After(first.NotAfter) {
		t.Error("the old certificate is still served")
	}
	if endsWithin(open, 50*time.Millisecond) {
		t.Error("the renewal ended a connection")
	}
	r.eventually("a chain was announced", func() bool { return announced.Load() != nil })
	leaf, err := x509.ParseCertificate(*announced.Load())
	if check(t, err); leaf.NotAfter.Before(renewed[0].NotAfter) {
		t.Error("the old certificate was announced")
	}
}

// Pebble connects three times at once for each name.
var manyNames = []string{"a.lab.example", "b.lab.example", "c.lab.example", "public"}

func TestValidatorsPassEveryLimitAndEarnNoBan(t *testing.T) {
	r, ca := withAuthority(t, sixDays)
	r.startWith("mode = \"attack\"\n[limits]\nattempts_per_source = 1\nconnections_per_source = 1\n[host]\nsyns = 1\nsyn_ceiling = 1\n" + ca.settings(manyNames...))
	r.awaitCertificate()
	counters := r.report().Counters
	for _, name := range []string{"bans", "refused", "offences", "over_budget_syns"} {
		if counters[name].Total != 0 {
			t.Errorf("%s: %d", name, counters[name].Total)
		}
	}
	next := netip.MustParseAddr("198.18.0.0")
	r.eventually("the SYN budget is back", func() bool {
		// Each is banned for this, and a ban comes before the budget.
		next = next.Next()
		stranger := r.visitor(next.String())
		var knocks sync.WaitGroup
		for range 5 {
			knocks.Go(func() { stranger.Dropped(t.Context(), lab.Port) })
		}
		knocks.Wait()
		return r.report().Counters["over_budget_syns"].Total > 0
	})
}

func TestReloadAndModeLeaveTheSYNBudgetsSuspended(t *testing.T) {
	r, ca := withAuthority(t, sixDays)
	var pending atomic.Bool
	ca.intercept(validating, func(http.ResponseWriter, *http.Request) bool {
		pending.Store(true)
		<-t.Context().Done()
		return true
	})
	r.startWith("[host]\nsyns = 1\nsyn_ceiling = 1\n" + ca.settings("public"))
	r.eventually("a validation is pending", pending.Load)
	stranger := r.visitor("198.51.100.10")
	for _, command := range []string{"reload", "mode attack"} {
		r.do(command)
		for range 5 {
			conn, err := stranger.Connect(t.Context())
			check(t, err)
			defer conn.Close()
		}
		if dropped := r.report().Counters["over_budget_syns"].Total; dropped != 0 {
			t.Fatalf("after %s, %d SYNs were dropped", command, dropped)
		}
	}
}

func TestValidatorsPassBehindAProxy(t *testing.T) {
	r, ca := withAuthority(t, sixDays)
	proxy := listenIn(t, r.lab.Host, "0.0.0.0:443")
	relay := func(client net.Conn) {
		defer client.Close()
		edge, err := r.lab.Host.Dialer(netip.Addr{})(t.Context(), "tcp", "127.0.0.1:8443")
		if err != nil {
			return
		}
		defer edge.Close()
		header := fmt.Sprintf("PROXY TCP4 %v %v 40000 443\r\n", validators[lab.Host4], lab.Host4)
		go func() { _, _ = io.Copy(edge, io.MultiReader(strings.NewReader(header), client)) }()
		_, _ = io.Copy(client, edge)
	}
	go func() {
		for client, err := proxy.Accept(); err == nil; client, err = proxy.Accept() {
			go relay(client)
		}
	}()
	check(t, r.Configure("proxy_protocol = true\n[lists]\ntrusted_proxies = \"127.0.0.1\"\nblock = \"203.0.113.0/24\"\n"+ca.settings("a.lab.example")))
	check(t, r.Start())
	r.awaitCertificate()
}

func TestValidationSucceedsOnAFullHostAndOthersStayOut(t *testing.T) {
	r, ca := withAuthority(t, sixDays)
	const full = "[host]\nconnections = 2\nreserve = 0\n"
	r.startWith(full)
	var residents []*tls.Conn
	for _, addr := range []string{"198.18.1.1", "198.18.2.1"} {
		session, err := r.visitor(addr).ConnectTLS(t.Context())
		check(t, err)
		defer session.Close()
		// A request in progress is not shed.
		_, err = io.WriteString(session, "POST / HTTP/1.1\r\nHost: lab\r\nContent-Length: 200\r\n\r\n")
		check(t, err)
		residents = append(residents, session)
	}
	pending, release := make(chan struct{}), make(chan struct{})
	isPending := sync.OnceFunc(func() { close(pending) })
	ca.intercept(validating, func(_ http.ResponseWriter, _ *http.Request) bool {
		isPending()
		select {
		case <-release:
		case <-t.Context().Done():
		}
		return false
	})
	check(t, r.Configure(public+full+ca.settings(manyNames...)))
	r.do("reload")
	select {
	case <-pending:
	case <-time.After(30 * time.Second):
		t.Fatal("no validation was asked for")
	}

	// From a resident's own address, so that no one is shed for it, however long this takes.
	neighbour := familyRig{rig: r}.at(1, 1)
	if neighbour.Ping(t.Context()) == nil {
		t.Error("an ordinary client got into a full host")
	}
	// More silent connections than may wait to be screened.
	for range 200 {
		conn, err := neighbour.Connect(t.Context())
		check(t, err)
		defer conn.Close()
	}
	close(release)
	r.awaitCertificate()
	if slices.ContainsFunc(residents, func(c *tls.Conn) bool { return endsWithin(c, 50*time.Millisecond) }) {
		t.Error("a resident was turned out")
	}
}

func TestOrdinaryClientsAreServedAndJudgedDuringAValidation(t *testing.T) {
	r, ca := withAuthority(t, sixDays)
	var pending atomic.Bool
	ca.intercept(validating, func(http.ResponseWriter, *http.Request) bool {
		pending.Store(true)
		<-t.Context().Done()
		return true
	})
	r.startWith(ca.settings("public"))
	r.eventually("a validation is pending", pending.Load)
	r.served(r.visitor("198.51.100.10"))
	r.getBanned(r.visitor("198.51.100.66"))

	// A hello that comes in pieces is put together again.
	conn, err := r.visitor("198.51.100.11").Connect(t.Context())
	check(t, err)
	defer conn.Close()
	check(t, tls.Client(inPieces{conn}, &tls.Config{InsecureSkipVerify: true}).HandshakeContext(t.Context()))
	check(t, r.Stop())
}

type inPieces struct{ net.Conn }

func (p inPieces) Write(b []byte) (int, error) {
	for piece := range slices.Chunk(b, 500) {
		if _, err := p.Conn.Write(piece); err != nil {
			return 0, err
		}
		time.Sleep(5 * time.Millisecond)
	}
	return len(b), nil
}

func TestAnAuthorityThatIsDownLeavesTheNodeServing(t *testing.T) {
	r, ca := withAuthority(t, sixDays)
	ca.intercept("/", func(w http.ResponseWriter, _ *http.Request) bool {
		http.Error(w, "down\x1b[2J for repairs", http.StatusBadGateway)
		return true
	})
	r.startWith(ca.settings("public"))
	r.awaitProblem("HTTP 502: down [2J for repairs")
	r.served(r.visitor("198.51.100.10"))
	if origin := r.report().Certificate.Origin; origin != "self-signed" {
		t.Errorf("the certificate is %s", origin)
	}
	ca.interceptor.Store(nil)
	r.awaitCertificate()
	r.eventually("it is healthy", func() bool { return r.report().Healthy })
}

func TestRetryAfterOutlastsReloadsAndRestarts(t *testing.T) {
	r, ca := withAuthority(t, sixDays)
	ca.intercept(ordering, func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("Content-Type", "application/problem+json")
		w.Header().Set("Retry-After", "36000")
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, `{"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many"}`)
		return true
	})
	r.startWith(ca.settings("public"))
	r.awaitProblem("rateLimited: too many")
	r.Kill()
	check(t, r.Start())
	r.do("reload")
	r.awaitProblem("rateLimited: too many")
	r.eventually("the next order is planned", func() bool { return r.report().Certificate.NextOrder != nil })
	if next := *r.report().Certificate.NextOrder; time.Until(next) < 9*time.Hour || ca.orders.Load() != 1 {
		t.Errorf("%d orders, and the next at %v", ca.orders.Load(), next)
	}
}

func TestAFailedValidationIsExplainedAndReloadRetriesIt(t *testing.T) {
	r, ca := withAuthority(t, sixDays)
	check(t, r.Configure("listen = \":8443\"\n"+ca.settings("public")))
	check(t, r.Start())
	r.awaitProblem("must reach this hv-edge on TCP port 443")
	check(t, r.Stop())
	r.startWith(ca.settings("public"))
	r.do("reload")
	r.awaitCertificate()
}
