package e2e

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

// fleet is hosts a, b and c, each on its own cable to a hub that runs NATS with TLS and a password.
type fleet struct {
	testing.TB
	hub   *nettest.Namespace
	dir   string
	nats  *exec.Cmd
	labs  []*lab.Lab
	hosts []*lab.Appliance
}

func (f *fleet) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func hubAddr(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 9, byte(i), 1}) }

func newFleet(t testing.TB) *fleet {
	nettest.Require(t, "nats-server", "ip")
	f := &fleet{TB: t, hub: nettest.TempNamespace(t), dir: t.TempDir()}
	f.writeSecrets()
	f.startNATS("first")
	t.Cleanup(f.stopNATS)
	path, err := binary()
	f.must(err)
	for i, name := range []string{"a", "b", "c"} {
		l, err := lab.New(path)
		f.must(err)
		t.Cleanup(func() { f.must(l.Close()) })
		f.must(nettest.Join(
			nettest.End{Namespace: f.hub, Name: "to-" + name, Addrs: []netip.Prefix{netip.PrefixFrom(hubAddr(i), 24)}},
			nettest.End{Namespace: l.Host, Name: "to-hub", Addrs: []netip.Prefix{netip.PrefixFrom(hubAddr(i).Next(), 24)}},
		))
		host, err := l.Install(f.config(i, name))
		f.must(err)
		f.must(host.Start())
		f.labs, f.hosts = append(f.labs, l), append(f.hosts, host)
	}
	return f
}

func (f *fleet) config(cable int, name string) string {
	return fmt.Sprintf("%s[share]\nservers = 'tls://%v:4222'\nname = %q\nuser = 'edge'\nca_file = '%[4]s/cert.pem'\npassword_file = '%[4]s/password'\n", public, hubAddr(cable), name, f.dir)
}

func (f *fleet) writeSecrets() {
	public, private, err := ed25519.GenerateKey(nil)
	f.must(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	for i := range 3 {
		template.IPAddresses = append(template.IPAddresses, hubAddr(i).AsSlice())
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	f.must(err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	f.must(err)
	for name, text := range map[string][]byte{
		"cert.pem": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		"key.pem":  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		"password": []byte("sesame\r\n"),
	} {
		f.must(os.WriteFile(filepath.Join(f.dir, name), text, 0o600))
	}
}

func (f *fleet) startNATS(store string) {
	f.nats = exec.Command("nats-server", "--jetstream", "--store_dir", store, "--user", "edge", "--pass", "sesame", "--tls", "--tlscert", "cert.pem", "--tlskey", "key.pem")
	f.nats.Dir = f.dir
	f.must(f.hub.Start(f.nats))
}

func (f *fleet) stopNATS() {
	f.must(f.nats.Process.Kill())
	_ = f.nats.Wait() // It reports the kill.
}

func (f *fleet) setCable(name, state string) {
	_, err := f.hub.Output("ip", "link", "set", "to-"+name, state)
	f.must(err)
}

// describeBans reads like "198.51.100.1/32=manual 203.0.113.1/32=a".
func describeBans(r *rig) string {
	var words []string
	for _, b := range query[[]control.Ban](r, "bans") {
		words = append(words, b.Prefix.String()+"="+strings.TrimPrefix(b.Origin+b.Host, "remote"))
	}
	return strings.Join(words, " ")
}

func (r *rig) comesToHold(want string) {
	r.Helper()
	r.eventually("the table is "+want, func() bool { return describeBans(r) == want })
}

func (r *rig) sharing(want bool) {
	r.Helper()
	r.eventually(fmt.Sprint("sharing is ", want), func() bool {
		s := query[control.Status](r, "status")
		return s.Share.Connected == want && s.Healthy == want
	})
}

func TestThreeHostsShareOneBanTable(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	var all []*rig
	for i, host := range f.hosts {
		all = append(all, &rig{T: t, Appliance: host, lab: f.labs[i]})
		all[i].sharing(true)
	}
	a, b, c := all[0], all[1], all[2]

	// An abuser of one is dropped on all, except where it is allowed.
	for _, addrs := range families {
		a.getBanned(a.visitor(addrs.bad))
		for _, other := range []*rig{b, c} {
			v := other.visitor(addrs.bad)
			other.eventually("the abuser is dropped", func() bool { return v.Dropped(t.Context(), lab.Port) })
			other.served(other.visitor(addrs.good))
			other.do("allow add " + addrs.bad)
			other.served(v)
		}
	}
	if table := b.do("bans"); !strings.Contains(table, "remote:a") {
		t.Errorf("the table does not say who made the ban:\n%s", table)
	}

	// An observer's automatic bans stay its own.
	shared := describeBans(b)
	a.do("mode observe")
	b.comesToHold("")
	a.do("mode normal")
	b.comesToHold(shared)

	a.do("unban --origin auto")
	a.do("ban 203.0.113.1 203.0.113.2 198.18.0.0/16 --for forever")
	c.comesToHold("203.0.113.1/32=a 203.0.113.2/32=a")
	b.comesToHold("203.0.113.1/32=a 203.0.113.2/32=a")
	if s := query[control.Status](c, "status").Share; !strings.Contains(s.LastRefusal, "too wide") {
		t.Errorf("%+v", s)
	}
	a.do("unban 198.18.0.0/16")

	// Both sides of a partition carry on, through a crash too.
	f.setCable("c", "down")
	c.sharing(false)
	c.do("unban 203.0.113.1")
	c.do("ban 203.0.113.3")
	a.do("unban 203.0.113.2")
	b.do("ban 203.0.113.4")
	c.Kill()
	check(t, c.Start())
	c.comesToHold("203.0.113.2/32=a 203.0.113.3/32=manual")
	f.setCable("c", "up")
	agree := func(more ...string) {
		t.Helper()
		a.comesToHold("203.0.113.3/32=c 203.0.113.4/32=b" + more[0])
		b.comesToHold("203.0.113.3/32=c 203.0.113.4/32=manual" + more[1])
		c.comesToHold("203.0.113.3/32=manual 203.0.113.4/32=b" + more[1])
	}
	agree("", "")

	// NATS comes back with its data, and then with none.
	for i, store := range []string{"first", "empty"} {
		f.stopNATS()
		a.sharing(false)
		a.do([]string{"ban", "unban"}[i] + " 203.0.113.5")
		f.startNATS(store)
		for _, r := range all {
			r.sharing(true)
		}
		agree([][]string{{" 203.0.113.5/32=manual", " 203.0.113.5/32=a"}, {"", ""}}[i]...)
	}

	// Revoking a host is this host's business alone.
	a.do("unban --host b")
	a.comesToHold("203.0.113.3/32=c")
	a.do("ban 203.0.113.6")
	b.comesToHold("203.0.113.3/32=c 203.0.113.4/32=manual 203.0.113.6/32=a")

	// An unban reaches a ban that this host's table does not show.
	for _, want := range []string{"Unbanned 203.0.113.4", "No ban matched"} {
		if said := a.do("unban 203.0.113.4"); !strings.Contains(said, want) {
			t.Errorf("unban said %q, want %q", said, want)
		}
	}
	b.comesToHold("203.0.113.3/32=c 203.0.113.6/32=a")

	// A clone that kept its name is noticed.
	c.Kill()
	clone, err := f.labs[2].Install(f.config(2, "b"))
	check(t, err)
	check(t, clone.Start())
	b.eventually("the clone is reported", func() bool {
		return strings.Contains(fmt.Sprint(query[control.Status](b, "status").Problems), "share.name")
	})
}

func TestAMissingNATSPermissionIsNamed(t *testing.T) {
	r := started(t, "", "nats-server")
	server := exec.Command("nats-server", "--config", r.saveList("nats.conf", fmt.Sprintf(`listen: 127.0.0.1:4222
jetstream { store_dir: %q }
authorization { users = [{user: edge, password: sesame, permissions: {publish: ["$JS.>", "$KV.hv-edge-bans.other.>"]}}] }
`, r.Dir)))
	check(t, r.lab.Host.Start(server))
	defer func() { _, _ = server.Process.Kill(), server.Wait() }()
	r.eventually("NATS listens", func() bool {
		return r.lab.Host.Do(func() error {
			conn, err := net.Dial("tcp", "127.0.0.1:4222")
			if err != nil {
				return err
			}
			return conn.Close()
		}) == nil
	})
	check(t, r.Stop())
	check(t, r.Configure(fmt.Sprintf("%s[share]\nservers = 'nats://127.0.0.1:4222'\nname = 'a'\nuser = 'edge'\npassword_file = %q", public, r.saveList("password", "sesame"))))
	check(t, r.Start())
	r.eventually("status names the subject", func() bool {
		return strings.Contains(fmt.Sprint(query[control.Status](r, "status").Problems), `Violation for Publish to "$KV.hv-edge-bans.a.here"`)
	})
}

// BenchmarkBanSpread times a ban from the request on one host until both others hold it.
func BenchmarkBanSpread(b *testing.B) {
	f := newFleet(b)
	call := func(host int, method, target, body string) string {
		client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", filepath.Join(f.hosts[host].Dir, "state", "control.sock"))
		}}}
		request, err := http.NewRequest(method, "http://hv-edge"+target, strings.NewReader(body))
		f.must(err)
		response, err := client.Do(request)
		f.must(err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		f.must(err)
		return string(text)
	}
	addr := netip.MustParseAddr("198.18.0.0")
	spread := func() (alone, everywhere time.Duration) {
		addr = addr.Next()
		began := time.Now()
		call(0, http.MethodPost, "/v1/ban", fmt.Sprintf(`{"prefixes": ["%v/32"]}`, addr))
		alone = time.Since(began)
		for _, host := range []int{1, 2} {
			for !strings.Contains(call(host, http.MethodGet, "/v1/why?address="+addr.String(), ""), `"banned":true`) {
				if time.Since(began) > 30*time.Second {
					b.Fatal("the ban did not spread")
				}
			}
		}
		return alone, time.Since(began)
	}
	spread()
	var local, remote []time.Duration
	for b.Loop() {
		alone, everywhere := spread()
		local, remote = append(local, alone), append(remote, everywhere)
	}
	slices.Sort(local)
	slices.Sort(remote)
	b.ReportMetric(local[len(local)/2].Seconds()*1000, "local-median-ms")
	b.ReportMetric(remote[len(remote)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(remote[len(remote)*99/100].Seconds()*1000, "p99-ms")
}
