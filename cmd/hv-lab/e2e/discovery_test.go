package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/node"
)

const mainIdentity = "../../../node/testdata/stock/throwaway-identity.bin"

func (r *rig) announces() string {
	return query[struct{ Node node.Status }](r, "status").Node.Address.String()
}

// behindNAT returns a host whose only listener is on a private address.
func behindNAT(t *testing.T) (r *rig, listen string) {
	r = install(t, newLab(t), "")
	check(t, r.lab.Host.AddAddrs("eth0", netip.MustParsePrefix("10.0.0.2/32")))
	return r, "listen = \"10.0.0.2:443\"\n"
}

func TestTheHostIsGuardedWhileItsAddressIsLookedUp(t *testing.T) {
	r, listen := behindNAT(t)
	ca := newAuthority(t, r.lab, sixDays)
	answers := make(chan string)
	service := fakeService(t, r.lab, func(w http.ResponseWriter, request *http.Request) {
		select {
		case answer := <-answers:
			fmt.Fprintln(w, answer)
		case <-request.Context().Done():
		}
	})
	r.trust(service.Certificate())
	r.do("identity import --network main " + mainIdentity)
	check(t, r.Configure(listen+fmt.Sprintf("network = \"main\"\n[node]\nseeds = []\naddress_services = %q\n", service.URL)+ca.settings("public")))
	check(t, r.Start())

	check(t, r.lab.World.AddRoute(netip.MustParsePrefix("10.0.0.2/32"), lab.Host4))
	good, bad := r.visitor("198.51.100.10"), r.visitor("198.51.100.66")
	good.Target = netip.MustParseAddrPort("10.0.0.2:443")
	bad.Target = good.Target
	r.do("ban 198.51.100.66")
	r.dropped(bad)
	session, err := good.ConnectTLS(t.Context())
	check(t, err)
	session.Close()

	say := func(answer string) {
		select {
		case answers <- answer:
		case <-time.After(30 * time.Second):
			t.Fatal("the address service was not asked")
		}
	}
	say("<html>")
	r.awaitProblem(`"<html>\n" is not a public address`)
	if ca.orders.Load() != 0 {
		t.Error("a certificate was ordered for a guess")
	}
	say(lab.Host4.String())
	// The lab translates nothing, so the validation fails.
	r.awaitProblem("the order for 192.0.2.1 failed")
	if got, problems := r.announces(), r.report().Problems; got != "192.0.2.1:443" || len(problems) != 1 {
		t.Errorf("the node announces %s; problems: %q", got, problems)
	}
}

func TestAnUntrustedAddressServiceIsNotBelieved(t *testing.T) {
	r, listen := behindNAT(t)
	service := fakeService(t, r.lab, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, lab.Host4) })
	check(t, r.Configure(listen+fmt.Sprintf("network = \"main\"\n[node]\nseeds = []\naddress_services = %q\n", service.URL)))
	check(t, r.Start())
	r.awaitProblem("failed to verify certificate")
	check(t, r.Stop())
}

func TestAnUpstreamBehindNATIsCertifiedForItsPublicAddress(t *testing.T) {
	r, listen := behindNAT(t)
	ca := newAuthority(t, r.lab, sixDays)
	service := fakeService(t, r.lab, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, lab.Host4) })
	r.trust(service.Certificate())
	check(t, r.Configure(listen+fmt.Sprintf("upstream = \"http://127.0.0.1:8080\"\n[node]\naddress_services = %q\n", service.URL)+ca.settings("public")))
	check(t, r.Start())
	// The lab translates nothing, so the validation fails.
	r.awaitProblem("the order for 192.0.2.1 failed")
}

func TestDevAsksNoService(t *testing.T) {
	r, listen := behindNAT(t)
	var asked atomic.Bool
	service := fakeService(t, r.lab, func(http.ResponseWriter, *http.Request) { asked.Store(true) })
	r.trust(service.Certificate())
	check(t, r.Configure(listen+fmt.Sprintf("[node]\nseed_resolvers = %[1]q\naddress_services = %[1]q\n", service.URL)))
	check(t, r.Start())
	r.do("client ping")
	if got := r.announces(); got != "10.0.0.2:443" || asked.Load() {
		t.Errorf("the node announces %s; a service was asked: %v", got, asked.Load())
	}
}

func TestSeedsComeFromDNS(t *testing.T) {
	r := install(t, newLab(t), "")
	// The main network dials no documentation address. This one exists only inside the lab.
	seed := r.visitor("11.0.0.1").Addr
	listener := listenIn(t, r.lab.World, netip.AddrPortFrom(seed, 443).String())
	var calls atomic.Int32
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			calls.Add(1)
			conn.Close()
		}
	}()
	resolver := fakeService(t, r.lab, func(w http.ResponseWriter, request *http.Request) {
		var query dns.Msg
		body, _ := io.ReadAll(request.Body)
		if request.URL.Path != "/dns-query" || query.Unpack(body) != nil || query.Question[0].Name != "bootstrap.hashiverse.eu." {
			http.NotFound(w, request)
			return
		}
		packed, _ := dnsAnswer(&query, netip.MustParseAddr("127.0.0.1"), seed).Pack()
		_, _ = w.Write(packed)
	})
	r.trust(resolver.Certificate())
	check(t, r.Configure(public+fmt.Sprintf("network = \"main\"\n[node]\nseed_resolvers = [%q, %q]\n", resolver.URL+"/gone", resolver.URL+"/dns-query")))

	// The seed hangs up, so each command fails; that it was called is the point.
	for _, command := range []string{"client ping --network main", "client read #tag"} {
		before := calls.Load()
		if r.refuses(command, ""); calls.Load() == before {
			t.Errorf("%s did not call the seed", command)
		}
	}
	before := calls.Load()
	r.do("identity import --network main " + mainIdentity)
	check(t, r.Start())
	r.eventually("the node called the seed", func() bool { return calls.Load() > before })
}
