package e2e

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/net/websocket"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

const nginxConfig = `
daemon off; master_process off; pid DIR/nginx.pid; error_log stderr;
events {}
http {
	access_log off;
	client_body_temp_path DIR/body; proxy_temp_path DIR/proxy; fastcgi_temp_path DIR/fastcgi; uwsgi_temp_path DIR/uwsgi; scgi_temp_path DIR/scgi;
	underscores_in_headers on;
	server {
		listen 127.0.0.1:8443 ssl; listen unix:DIR/nginx.sock; listen 127.0.0.1:8080;
		ssl_certificate DIR/nginx.pem; ssl_certificate_key DIR/nginx.pem;
		root DIR;
		location = / { return 200 "$http_x_forwarded_for $http_x_real_ip $http_x_forwarded_proto [$http_forwarded$http_true_client_ip$http_hv_verdict]"; }
		location = /connection { return 200 $connection; }
		location = /trap { add_header Hv-Verdict 'ban; reason="trap"' always; return 403; }
		location = /large {}
		location / {
			proxy_pass http://` + siteAddr + `;
			proxy_http_version 1.1; proxy_buffering off;
			proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
		}
	}
}`

// beforeNginx starts nginx, and the appliance in front of it. DIR in the flags is nginx's directory.
func beforeNginx(t *testing.T, settings, flags string, programs ...string) (r *rig, stopNginx func()) {
	l := newLab(t, append(programs, "nginx")...)
	inDir := strings.NewReplacer("DIR", l.Dir).Replace
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	check(t, err)
	for name, content := range map[string][]byte{
		"nginx.conf": []byte(inDir(nginxConfig)), "large": make([]byte, 8<<20),
		"nginx.pem": slices.Concat(
			pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}),
			pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	} {
		check(t, os.WriteFile(filepath.Join(l.Dir, name), content, 0o644))
	}
	hostSite(t, l)
	stopNginx = launch(t, l.Host, "nginx", "-c", inDir("DIR/nginx.conf"))
	r = install(t, l, public+inDir(settings))
	r.awaitPort(l.Host, "127.0.0.1:8080")
	check(t, r.Start(strings.Fields(inDir(flags))...))
	return r, stopNginx
}

func TestInFrontOfNginx(t *testing.T) {
	for name, c := range map[string]struct{ settings, flags string }{
		"http":  {"", "--upstream http://127.0.0.1:8080 --trust-verdicts"},
		"https": {`upstream_ca_file = "DIR/nginx.pem"`, "--upstream https://127.0.0.1:8443"},
		"unix":  {"", "--upstream unix:DIR/nginx.sock --trust-verdicts"},
	} {
		t.Run(name, func(t *testing.T) {
			r, stopNginx := beforeNginx(t, c.settings, c.flags)
			r.inEachFamily(func(s familyRig) {
				s.namesTheTrueClient(s.at(1, 1))
				s.streams(s.at(1, 1))
				check(t, echoOverWebSocket(t.Context(), s.at(1, 1)))

				trapped := s.at(1, 2)
				p, _ := s.browser(trapped, 2).fetch("/trap") // The ban may overtake the answer.
				if trusted := strings.Contains(c.flags, "--trust-verdicts"); s.why(trapped).Banned != trusted || p.header.Get("Hv-Verdict") != "" || !trusted && p.status != http.StatusForbidden {
					t.Errorf("%+v\n%+v", p, s.why(trapped))
				}
			})
			stopNginx()
			r.inEachFamily(func(s familyRig) {
				for major := 1; major <= 3; major++ {
					b := s.browser(s.at(1, 1), major)
					for range 5 {
						b.gets(http.StatusBadGateway, "/")
					}
				}
				s.unscored(s.at(1, 1))
			})
		})
	}
}

func (s familyRig) namesTheTrueClient(v *lab.Visitor) {
	const requests = 10
	connections := map[string]bool{}
	for major := 1; major <= 3; major++ {
		b := s.browser(v, major)
		p := b.gets(http.StatusOK, "/", "X-Forwarded-For", "6.6.6.6", "X_Real_IP", "6.6.6.6", "X-Forwarded-Proto", "gopher",
			"Forwarded", "for=6.6.6.6", "True-Client-IP", "6.6.6.6", "Hv-Verdict", "paid")
		if want := fmt.Sprintf("%v %[1]v https []", v.Addr); p.text != want || p.major != major {
			s.Errorf("over HTTP/%d nginx saw %q, want %q", p.major, p.text, want)
		}
		for range requests {
			connections[b.gets(http.StatusOK, "/connection").text] = true
		}
	}
	if len(connections) > requests/2 {
		s.Errorf("%d requests took %d connections to nginx", 3*requests, len(connections))
	}
}

func (s familyRig) streams(v *lab.Visitor) {
	for major := 1; major <= 3; major++ {
		b := s.browser(v, major)
		response, err := b.client.Get(b.base + "/endless")
		check(s.T, err)
		_, err = io.ReadFull(response.Body, make([]byte, len("first")))
		response.Body.Close()
		check(s.T, err)
	}
}

func echoOverWebSocket(ctx context.Context, v *lab.Visitor) error {
	session, err := v.ConnectTLS(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	config, err := websocket.NewConfig("wss://site.example/echo", "https://site.example")
	if err = errors.Join(err, session.SetDeadline(time.Now().Add(webPatience))); err != nil {
		return err
	}
	ws, err := websocket.NewClient(config, session)
	if err != nil {
		return err
	}
	for _, said := range []string{"one", "two"} {
		var heard string
		if err := errors.Join(websocket.Message.Send(ws, said), websocket.Message.Receive(ws, &heard)); heard != said {
			return errors.Join(fmt.Errorf("said %q, heard %q", said, heard), err)
		}
	}
	return nil
}

func TestAnUploadIsWholeThoughItsAnswerBeginsFirst(t *testing.T) {
	const pieces, pieceBytes = 10, 2000
	r := beforeSite(t, "")
	r.inEachFamily(func(s familyRig) {
		for major := 1; major <= 3; major++ {
			body, more := io.Pipe()
			go func() {
				defer more.Close()
				for range pieces {
					time.Sleep(20 * time.Millisecond)
					_, _ = more.Write(make([]byte, pieceBytes))
				}
			}()
			b := s.browser(s.at(1, 1), major)
			response, err := b.client.Post(b.base+"/upload?early", "", body)
			check(t, err)
			arrived, err := io.ReadAll(response.Body)
			if response.Body.Close(); string(arrived) != fmt.Sprint(pieces*pieceBytes) {
				t.Errorf("over HTTP/%d, %q bytes arrived: %v", major, arrived, err)
			}
		}
	})
}

// aimFrom gives the host another address, which the world's programs reach from v's.
func (s familyRig) aimFrom(v *lab.Visitor, number byte) netip.AddrPort {
	raw := v.Target.Addr().AsSlice()
	raw[len(raw)-1] = 100 + number
	target, _ := netip.AddrFromSlice(raw)
	single := netip.PrefixFrom(target, target.BitLen())
	check(s.T, s.lab.Host.AddAddrs("eth0", single))
	check(s.T, s.lab.World.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return netlink.RouteAdd(&netlink.Route{Dst: netipx.PrefixIPNet(single), Src: v.Addr.AsSlice(), LinkIndex: link.Attrs().Index})
	}))
	return netip.AddrPortFrom(target, lab.Port)
}

func TestSlowhttptestCostsAnHonestClientNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for timeouts")
	}
	// Together the attackers ask for more connections than the host has.
	const settings = "[host]\nconnections = 200\n[limits]\nconnections_per_source = 16\nheader_timeout = \"3s\"\nbody_timeout = \"3s\"\nwrite_timeout = \"3s\"\nmin_bytes_per_second = 100000"
	r, _ := beforeNginx(t, settings, "--upstream http://127.0.0.1:8080", "slowhttptest")
	r.inBothFamilies(func(s familyRig) {
		var slow []*lab.Visitor
		for i, mode := range []struct{ flags, path string }{{"-R", "/large"}, {"-H", "/"}, {"-B", "/upload"}, {"-X", "/large"}} {
			v := s.at(2, i+1)
			url := fmt.Sprint("https://", s.aimFrom(v, byte(i)), mode.path)
			launch(s.T, s.lab.World, "slowhttptest", mode.flags, "-u", url, "-c", "40", "-r", "40", "-i", "1", "-l", "60", "-b", "100", "-v", "1")
			slow = append(slow, v)
		}
		// A range attack is complete requests, promptly read, so only the upstream could object to it.
		ranges, honest := slow[0], s.at(1, 1)
		slow = slow[1:]
		s.until("the slow attackers are banned", func() bool {
			for major := 1; major <= 3; major++ {
				b := s.browser(honest, major)
				b.gets(http.StatusOK, "/")
				b.close()
			}
			if why := s.why(slow[0]); why.Banned {
				s.Logf("%v: %s", slow[0].Addr, why.Bans[0].Reason)
				slow = slow[1:]
			}
			return len(slow) == 0
		})
		s.until("range requests were served", func() bool { return s.why(ranges).Standing.Known })
		s.unscored(honest)
	})
}
