package host

import (
	"net/netip"
	"os"
	"slices"
	"testing"
	"testing/fstest"
)

func TestSSHPortsFromFiles(t *testing.T) {
	const config, system = "etc/ssh/sshd_config", "etc/systemd/system/"
	for name, c := range map[string]struct {
		files map[string]string
		want  []uint16
	}{
		"no sshd":           {nil, []uint16{22}},
		"commented out":     {map[string]string{config: "#Port 2200\n"}, []uint16{22}},
		"as typed":          {map[string]string{config: "  port=2200 # moved\r\nPORT\t\"2201\"\nPort 99999"}, []uint16{2200, 2201}},
		"addresses":         {map[string]string{config: "ListenAddress [::1]:2200\nListenAddress 192.0.2.1:2201"}, []uint16{2200, 2201}},
		"a bare address":    {map[string]string{config: "ListenAddress 2001:db8::1\nListenAddress 192.0.2.1:2201"}, []uint16{22, 2201}},
		"included":          {map[string]string{config: "Include d/*.conf /x", "etc/ssh/d/a.conf": "Port 2200", "x": "Port 2201"}, []uint16{2200, 2201}},
		"includes itself":   {map[string]string{config: "Port 2200\nInclude sshd_config sshd_config"}, []uint16{2200}},
		"a disabled socket": {map[string]string{system + "ssh.socket": "ListenStream=2200"}, []uint16{22}},
		"an enabled socket": {map[string]string{
			system + "sockets.target.wants/ssh.socket": "", system + "ssh.socket.d/port.conf": "ListenStream=\nListenStream=[::]:2200",
		}, []uint16{22, 2200}},
	} {
		root, tree := t.TempDir(), fstest.MapFS{}
		for path, text := range c.files {
			tree[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if err := os.CopyFS(root, tree); err != nil {
			t.Fatal(err)
		}
		if got := SSHPorts(root, nil); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestSSHPortsInUse(t *testing.T) {
	got := SSHPorts(t.TempDir(), []Listener{
		{Addr: netip.MustParseAddrPort("[::]:2200"), Program: "sshd"},
		{Addr: netip.MustParseAddrPort("127.0.0.1:6010"), Program: "sshd"},
		{Addr: netip.MustParseAddrPort("[::]:80"), Program: "nginx"},
	})
	if !slices.Equal(got, []uint16{22, 2200}) {
		t.Errorf("got %v", got)
	}
}
