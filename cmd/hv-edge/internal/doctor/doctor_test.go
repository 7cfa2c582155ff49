package doctor

import (
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/host"
	"github.com/hv-edge/hv-edge/edge/control"
)

func suitableHost(t *testing.T) Facts {
	settings, err := config.Load("", config.Flag{Key: "listen", Values: []string{":443"}})
	if err != nil {
		t.Fatal(err)
	}
	return Facts{
		Config: settings, kernel: "6.1.0-9-amd64", pinsOnBPF: true, synCookies: "1", descriptors: 1 << 20, clockSynced: true,
		capabilities: []string{"CAP_NET_ADMIN", "CAP_NET_BIND_SERVICE", "CAP_BPF", "CAP_PERFMON"}, firstUnprivilegedPort: 1024,
		interfaces: []iface{{name: "eth0", driver: "virtio_net", ethernet: true}, {name: "wg0", driver: "wireguard"}},
		filters:    []string{"DOCKER"}, sshPorts: []uint16{2222},
		listeners: []host.Listener{listener("TCP", "[::]:80", "nginx")},
	}
}

func listener(protocol, addr, program string) host.Listener {
	return host.Listener{Protocol: protocol, Addr: netip.MustParseAddrPort(addr), PID: 9, Program: program}
}

// serve starts a daemon whose XDP layer says detail, and gives eth0 a program in this mode.
func (f *Facts) serve(mode, detail string) {
	f.Daemon = &daemon.Status{PID: 9, Capabilities: []string{"CAP_NET_ADMIN"}}
	f.Daemon.Listen, f.Daemon.Layers = f.Config.Edge.Listen, []control.Layer{{Name: "xdp", Active: true, Detail: detail}}
	f.listeners, f.interfaces[0].mode = append(f.listeners, listener("TCP", "[::]:443", "hv-edge")), mode
}

func notOK(findings []Finding) []Finding {
	return slices.DeleteFunc(findings, func(f Finding) bool { return f.Level == OK })
}

func TestASuitableHostPassesEveryCheck(t *testing.T) {
	idle, serving := suitableHost(t), suitableHost(t)
	serving.serve("native", "eth0 (native), wg0 (skipped: no Ethernet header)")
	if found := notOK(append(idle.Check(), serving.Check()...)); len(found) > 0 {
		t.Errorf("%+v", found)
	}
}

func TestAVLANIsJudgedByTheDeviceBeneathIt(t *testing.T) {
	idle, serving := suitableHost(t), suitableHost(t)
	serving.serve("native", "eth0 (native)")
	for _, f := range []Facts{idle, serving} {
		f.interfaces = []iface{{name: "eth0.7", driver: "802.1Q VLAN Support", ethernet: true, lower: &f.interfaces[0]}}
		findings := f.Check()
		if !slices.ContainsFunc(findings, func(f Finding) bool { return strings.Contains(f.Detail, "by way of eth0") }) || len(notOK(findings)) > 0 {
			t.Errorf("%+v", findings)
		}
	}
}

func TestEachFaultIsOneFindingWithARemedy(t *testing.T) {
	for _, c := range []struct {
		check  string
		level  Level
		says   string
		inject func(*Facts)
	}{
		{"kernel", Warn, "5.15", func(f *Facts) { f.kernel = "5.15.0" }},
		{"capabilities", Warn, "CAP_PERFMON", func(f *Facts) { f.capabilities = f.capabilities[:3] }},
		{"capabilities", Fail, "port 443", func(f *Facts) { f.capabilities = nil }},
		{"port", Fail, "port 80 is taken", func(f *Facts) {
			f.Config.Edge.ListenHTTP = []netip.AddrPort{netip.MustParseAddrPort("[::]:80")}
			f.listeners = []host.Listener{{Addr: netip.MustParseAddrPort("0.0.0.0:80"), Protocol: "TCP"}}
		}},
		{"xdp", Warn, "verifier", func(f *Facts) { f.xdp = errors.New("verifier") }},
		{"nftables", Warn, "modprobe", func(f *Facts) { f.nftables = errors.New("unsupported") }},
		{"bpffs", Warn, "mount", func(f *Facts) { f.pinsOnBPF = false }},
		{"bpffs", Warn, "denied", func(f *Facts) { f.serve("native", "eth0 (native); not pinned: denied") }},
		{"interface eth0", Warn, "probably attach in generic mode", func(f *Facts) { f.interfaces[0].driver = "e1000" }},
		{"interface eth0", Warn, "generic mode", func(f *Facts) { f.serve("generic", "eth0 (generic)") }},
		{"interface eth0", Warn, "GRO off for all of its traffic; native mode failed (no queues)", func(f *Facts) {
			f.serve("generic", "eth0 (generic); generic mode turns GRO off on eth1: other; generic mode turns GRO off on br0 and eth0: native mode failed (no queues)")
		}},
		{"interface eth0", Warn, "bpftool", func(f *Facts) { f.serve("native", "veth0 (native)") }},
		{"interface eth0", Warn, "not attached", func(f *Facts) { f.serve("", "") }},
		{"firewalls", Warn, "ufw allow 443", func(f *Facts) { f.filters = []string{"filter", "ufw-user-input"} }},
		{"firewalls", Warn, "--add-port=443/udp", func(f *Facts) { f.filters = []string{"firewalld"} }},
		{"firewalls", Warn, "dport 443 accept", func(f *Facts) { f.filters = []string{"filter"} }},
		{"firewalls", Warn, "iptables-legacy", func(f *Facts) { f.legacyTables = []string{"filter"} }},
		{"syn cookies", Warn, "tcp_syncookies=1", func(f *Facts) { f.synCookies = "0" }},
		{"descriptors", Warn, "10256", func(f *Facts) { f.descriptors = 1024 }},
		{"descriptors", Warn, "18448", func(f *Facts) { f.descriptors, f.Config.Upstream.URL = 16384, new(url.URL) }},
		{"port", Fail, "caddy (process 9)", func(f *Facts) { f.listeners[0] = listener("UDP", "192.0.2.1:443", "caddy") }},
		{"port", Fail, "disable --now", func(f *Facts) { f.listeners[0] = listener("TCP", "0.0.0.0:443", "hashiverse-serv") }},
		{"port", Fail, "NAT", func(f *Facts) { f.Config.Edge.Listen[0] = netip.MustParseAddrPort("192.0.2.1:443") }},
		{"ssh", Warn, "add 2222", func(f *Facts) { f.Config.Edge.WholeHost = true }},
		{"ssh", Warn, "in watch.ports", func(f *Facts) { f.Config.Edge.Watch.Ports = []uint16{25, 2222} }},
		{"ssh", Warn, "in listen", func(f *Facts) { f.sshPorts = []uint16{443} }},
		{"ssh", Warn, "running daemon", func(f *Facts) { f.serve("native", "eth0 (native)"); f.Daemon.Ports = []uint16{443, 2222} }},
		{"ssh", Warn, "running daemon", func(f *Facts) { f.serve("native", "eth0 (native)"); f.Daemon.Scope = "host" }},
		{"clock", Warn, "set-ntp", func(f *Facts) { f.clockSynced = false }},
		{"daemon", Fail, "disk", func(f *Facts) { f.serve("native", "eth0 (native)"); f.Daemon.Problems = []string{"disk"} }},
	} {
		facts := suitableHost(t)
		c.inject(&facts)
		found := notOK(facts.Check())
		if len(found) != 1 || found[0].Check != c.check || found[0].Level != c.level || found[0].Remedy == "" ||
			!strings.Contains(found[0].Detail+found[0].Remedy, c.says) {
			t.Errorf("got %+v, want one %s on %s that says %q", found, c.level, c.check, c.says)
		}
	}
}
