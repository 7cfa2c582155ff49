package e2e

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

const (
	albumName = "album.example"
	// clientPatience only ends a client that hangs. It allows for a lossy link on a busy machine.
	clientPatience = 15 * time.Minute
)

var (
	cleanLink = nettest.Impairment{}
	lossyLink = nettest.Impairment{Delay: oneWay, Loss: 0.05, Seed: 1}
)

// town is an appliance with default settings, and a world that routes for homes.
type town struct {
	*rig
	// certificate names a file with the appliance's certificate and key, and keyHash is Chromium's name for that key.
	certificate, keyHash string
	homes                []*home
}

// newTown does not run its test beside others, since real clients need the cores.
func newTown(t *testing.T, programs ...string) *town {
	t.Helper()
	nettest.Require(t, programs...)
	path, err := binary()
	check(t, err)
	l := labFor(t, path)
	check(t, errors.Join(l.World.Sysctl("ipv4/ip_forward", "1"), l.World.Sysctl("ipv6/conf/all/forwarding", "1")))
	w := &town{certificate: filepath.Join(l.Dir, "album.pem")}
	w.keyHash = writeCertificate(t, w.certificate, albumName)
	w.rig = install(t, l, fmt.Sprintf("%supstream = \"http://%s\"\n[tls]\ncert_file = %q\nkey_file = %[3]q\n", public, siteAddr, w.certificate))
	check(t, w.Start())
	return w
}

func writeCertificate(t *testing.T, path string, names ...string) (keyHash string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: names[0]}, DNSNames: names, IPAddresses: []net.IP{lab.Host4.AsSlice(), lab.Host6.AsSlice()},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(0, 3, 0), IsCA: true, BasicConstraintsValid: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	check(t, os.WriteFile(path, append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})...), 0o600))
	info, err := x509.MarshalPKIXPublicKey(key.Public())
	check(t, err)
	hash := sha256.Sum256(info)
	return base64.StdEncoding.EncodeToString(hash[:])
}

// home is a network namespace with one address, and a route to the appliance alone. Programs run in it.
type home struct {
	*lab.Visitor
	town      *town
	namespace *nettest.Namespace
	lossy     bool
}

func (w *town) newHome(ipv6 bool, link nettest.Impairment) *home {
	w.Helper()
	number := len(w.homes) + 1
	family := familyRig{w.rig, ipv6}
	addr, host, bits := family.addr(number, 1), lab.Host4, 24
	if ipv6 {
		host, bits = lab.Host6, 64
	}
	router, namespace := addr.Next(), nettest.TempNamespace(w.T)
	near := nettest.End{Namespace: namespace, Name: "eth0", Addrs: []netip.Prefix{netip.PrefixFrom(addr, bits)}}
	far := nettest.End{Namespace: w.lab.World, Name: fmt.Sprint("home", number), Addrs: []netip.Prefix{netip.PrefixFrom(router, bits)}}
	if link == cleanLink {
		check(w.T, nettest.Join(near, far))
	} else {
		slow, err := nettest.JoinSlow(near, far, link)
		check(w.T, err)
		w.Cleanup(func() { slow.Close() })
	}
	check(w.T, namespace.AddRoute(netip.PrefixFrom(host, host.BitLen()), router))
	visitor := &lab.Visitor{Addr: addr, Target: netip.AddrPortFrom(host, lab.Port), Dial: namespace.Dialer(addr)}
	h := &home{visitor, w, namespace, link != cleanLink}
	w.homes = append(w.homes, h)
	return h
}

// bannedNobody checks the whole run, and then that each home is one that a ban would have cut off.
func (w *town) bannedNobody() (bans uint64) {
	w.Helper()
	counter, exists := query[control.Status](w.rig, "status").Counters["bans"]
	if !exists || counter.Total != 0 {
		w.Errorf("%d bans (counted: %t)\n%s", counter.Total, exists, w.do("bans"))
	}
	var probing sync.WaitGroup
	for _, h := range w.homes {
		if why := query[control.Why](w.rig, "why "+h.Addr.String()); len(why.Recent) > 0 {
			w.Logf("%v: %+v", h.Addr, why.Recent)
		}
		w.do("ban " + h.Addr.String())
		probing.Go(func() {
			if !h.Dropped(w.Context(), lab.Port) {
				w.Errorf("%v cannot be banned, so it proves nothing", h.Addr)
			}
		})
	}
	probing.Wait()
	return counter.Total
}

func (h *home) url(path string) string { return "https://" + h.Target.String() + path }

// environment keeps a program from the machine's proxies, settings and message buses.
func (h *home) environment(dir string) []string {
	return []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "LC_ALL=C", "DBUS_SYSTEM_BUS_ADDRESS=disabled:", "DBUS_SESSION_BUS_ADDRESS=disabled:",
		"CURL_CA_BUNDLE=" + h.town.certificate, "GIT_SSL_CAINFO=" + h.town.certificate, "SSL_CERT_FILE=" + h.town.certificate,
		"GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@example.org", "GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@example.org",
	}
}

// terminal runs one person's commands in a folder of their own. After a failure it keeps the error, and runs no more.
type terminal struct {
	*home
	ctx context.Context
	dir string
	err error
}

// inTerminal returns the first failure of the steps.
func (h *home) inTerminal(steps func(*terminal)) error {
	dir, err := os.MkdirTemp(h.town.lab.Dir, "terminal")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeout(h.town.Context(), clientPatience)
	defer cancel()
	term := &terminal{home: h, ctx: ctx, dir: dir}
	steps(term)
	return term.err
}

func (term *terminal) must(err error) {
	if term.err == nil {
		term.err = err
	}
}

func (term *terminal) expect(what string, got, want any) {
	if got != want {
		term.must(fmt.Errorf("%s: got %.300v, want %.300v", what, fmt.Sprint(got), fmt.Sprint(want)))
	}
}

// pipe runs a command, given as one line of words, that must exit with this status.
func (term *terminal) pipe(output io.Writer, status int, line string) {
	if term.err != nil {
		return
	}
	words := strings.Fields(line)
	cmd := exec.CommandContext(term.ctx, words[0], words[1:]...)
	var complaints bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = term.dir, term.environment(term.dir), output, &complaints
	// A client's children hold its output open, so they must end with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err := term.namespace.Start(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	if cmd.ProcessState.ExitCode() != status {
		term.must(errors.Join(fmt.Errorf("%.200s: want status %d: %.1000s", line, status, &complaints), err))
	}
}

func (term *terminal) run(format string, args ...any) string {
	var output strings.Builder
	term.pipe(&output, 0, fmt.Sprintf(format, args...))
	return output.String()
}

func (term *terminal) write(name string, content []byte) {
	path := filepath.Join(term.dir, name)
	term.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)))
}

func (term *terminal) holds(name string, want []byte) {
	content, err := os.ReadFile(filepath.Join(term.dir, name))
	term.must(err)
	term.expect(name, digest(content), digest(want))
}

func digest(content []byte) string {
	return fmt.Sprintf("%d bytes, %.8x", len(content), sha256.Sum256(content))
}
