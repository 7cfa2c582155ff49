package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"golang.org/x/net/websocket"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

const (
	siteAddr = "127.0.0.1:8000"
	// siteSettings put the appliance in front of the site.
	siteSettings = "upstream = \"http://" + siteAddr + "\"\ntrust_verdicts = true\n"
	webPatience  = 2 * time.Minute
)

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

// hostSite runs a web application on the lab's host.
func hostSite(t *testing.T, l *lab.Lab) {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Hv-Verdict", r.URL.Query().Get("verdict"))
		_, _ = io.WriteString(w, r.Header.Get("X-Forwarded-For"))
	})
	mux.HandleFunc("/upload", func(w http.ResponseWriter, r *http.Request) {
		if controller := http.NewResponseController(w); r.URL.Query().Has("early") {
			_, _ = controller.EnableFullDuplex(), controller.Flush()
		}
		n, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, n)
	})
	mux.HandleFunc("/download/{bytes}", func(w http.ResponseWriter, r *http.Request) {
		n, _ := strconv.ParseInt(r.PathValue("bytes"), 10, 64)
		_, _ = io.CopyN(w, zeros{}, n)
	})
	mux.HandleFunc("/endless", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "first")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	mux.Handle("/echo", websocket.Handler(func(ws *websocket.Conn) { _, _ = io.Copy(ws, ws) }))
	server := &http.Server{Handler: mux}
	check(t, l.Host.Do(func() error {
		listener, err := net.Listen("tcp", siteAddr)
		if err == nil {
			go func() { _ = server.Serve(listener) }()
		}
		return err
	}))
	t.Cleanup(func() { server.Close() })
}

func beforeSite(t *testing.T, settings string) *rig {
	t.Helper()
	r := started(t, siteSettings+settings)
	hostSite(t, r.lab)
	return r
}

// launch runs a program in a namespace until stop is called, or the test ends.
func launch(t *testing.T, ns *nettest.Namespace, program string, args ...string) (stop func()) {
	t.Helper()
	var output strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stderr = &output
	check(t, ns.Start(cmd))
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(func() {
		if stop(); t.Failed() {
			t.Logf("%s said:\n%.2000s", program, output.String())
		}
	})
	return stop
}

func (r *rig) awaitPort(ns *nettest.Namespace, addr string) {
	r.Helper()
	r.eventually(addr+" answers", func() bool {
		conn, err := ns.Dialer(netip.Addr{})(r.Context(), "tcp", addr)
		return err == nil && conn.Close() == nil
	})
}

// browser is one visitor's web client, held to one version of HTTP.
type browser struct {
	*testing.T
	client *http.Client
	base   string
	close  func()
}

func (r *rig) socketOf(v *lab.Visitor) (udp *net.UDPConn) {
	r.Helper()
	check(r.T, r.lab.World.Do(func() (err error) {
		udp, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(v.Addr, 0)))
		return err
	}))
	r.Cleanup(func() { udp.Close() })
	return udp
}

func (r *rig) browser(v *lab.Visitor, major int) *browser {
	b := &browser{T: r.T, client: &http.Client{Timeout: webPatience}, base: "https://" + v.Target.String()}
	anyCertificate := &tls.Config{InsecureSkipVerify: true}
	if major == 3 {
		udp := r.socketOf(v)
		transport := &http3.Transport{
			TLSClientConfig: anyCertificate, QUICConfig: &quic.Config{HandshakeIdleTimeout: webPatience},
			Dial: func(ctx context.Context, _ string, secure *tls.Config, config *quic.Config) (*quic.Conn, error) {
				return quic.Dial(ctx, udp, net.UDPAddrFromAddrPort(v.Target), secure, config)
			},
		}
		b.client.Transport, b.close = transport, func() { transport.Close(); udp.Close() }
	} else {
		transport := &http.Transport{TLSClientConfig: anyCertificate, ForceAttemptHTTP2: major == 2, DialContext: v.Dial}
		b.client.Transport, b.close = transport, transport.CloseIdleConnections
	}
	r.Cleanup(b.close)
	return b
}

type page struct {
	status, major int
	header        http.Header
	text          string
}

// fetch takes headers as pairs of name and value.
func (b *browser) fetch(path string, headers ...string) (page, error) {
	request, err := http.NewRequest(http.MethodGet, b.base+path, nil)
	if err != nil {
		return page{}, err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := b.client.Do(request)
	if err != nil {
		return page{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return page{response.StatusCode, response.ProtoMajor, response.Header, string(text)}, err
}

func (b *browser) gets(status int, path string, headers ...string) page {
	b.Helper()
	p, err := b.fetch(path, headers...)
	if err != nil || p.status != status {
		b.Fatalf("GET %s: status %d, error %v; want %d", path, p.status, err, status)
	}
	return p
}
