package edgerows

import (
	"context"
	"embed"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

// self is hv-lab, which also plays the clients and the bare server.
const self = "/proc/self/exe"

const pageBytes = lab.PageBytes

var (
	public   = netip.AddrPortFrom(lab.Host4, lab.Port)
	upstream = netip.MustParseAddrPort("127.0.0.1:8080")

	//go:embed peers
	peerFiles    embed.FS
	peerSettings = template.Must(template.ParseFS(peerFiles, "peers/*"))
)

// ours is hv-edge with its default limits, and every kernel layer that it has by default.
func ours(settings string) server {
	return func(_ context.Context, s *site) error {
		a, err := s.Install(fmt.Sprintf("listen = %q\ntls = {cert_file = %[2]q, key_file = %[2]q}\n%s", public, s.certificate(), settings))
		if err == nil && s.openFiles > 0 {
			a.Under = []string{"prlimit", fmt.Sprint("--nofile=", s.openFiles)}
		}
		if err == nil {
			err = a.Start()
		}
		if err != nil {
			return err
		}
		s.pid, s.appliance = a.PID(), a
		status, err := lab.Query[control.Status](a, "status")
		if err == nil && (!slices.Contains(status.EnforcedBy, "xdp") || !slices.Contains(status.EnforcedBy, "nftables")) {
			err = fmt.Errorf("hv-edge enforces only by %v", status.EnforcedBy)
		}
		return err
	}
}

var oursProxying = ours(fmt.Sprintf(`upstream = "http://%v"`, upstream))

func bare(ctx context.Context, s *site) error {
	return s.launch(ctx, public, self, "bare", s.certificate())
}

// peer runs a program with its file from peers/ as the last argument.
func peer(addr netip.AddrPort, file string, limited bool, program string, args ...string) server {
	return func(ctx context.Context, s *site) error {
		var text strings.Builder
		err := peerSettings.ExecuteTemplate(&text, file, struct {
			Dir, Certificate, Page string
			Public                 netip.AddrPort
			setUp
			Limited bool
		}{s.Dir, s.certificate(), strings.Repeat("x", pageBytes), public, s.setUp, limited})
		if err != nil {
			return err
		}
		path := filepath.Join(s.Dir, file)
		if err := os.WriteFile(path, []byte(text.String()), 0o644); err != nil {
			return err
		}
		return s.launch(ctx, addr, program, append(args, path)...)
	}
}

func nginx(limited bool) server {
	return peer(public, "nginx.conf", limited, "nginx", "-e", "stderr", "-c")
}

func haproxy(limited bool) server {
	return peer(public, "haproxy.cfg", limited, "haproxy", "-db", "-f")
}

func caddy() server {
	return peer(public, "Caddyfile", false, "caddy", "run", "--adapter", "caddyfile", "--config")
}

// withUpstream puts an nginx behind the server, on the same core.
func withUpstream(front server) server {
	return func(ctx context.Context, s *site) error {
		if err := peer(upstream, "upstream.conf", false, "nginx", "-e", "stderr", "-c")(ctx, s); err != nil {
			return err
		}
		return front(ctx, s)
	}
}
