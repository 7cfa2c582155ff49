package host

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// One port too few is a lock-out, so no text may hide a later line's.
func FuzzSSHConfig(f *testing.F) {
	f.Add("Port 22 # x\r\nListenAddress [::1]:2200\nInclude sshd_config sshd_config")
	f.Add("Match \"\nport=0\nListenAddress ::")
	root := f.TempDir()
	if err := os.MkdirAll(filepath.Join(root, "etc/ssh"), 0o755); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "..") {
			t.Skip("could include this machine's files")
		}
		if err := os.WriteFile(filepath.Join(root, "etc/ssh/sshd_config"), []byte(text+"\nPort 2222\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		if ports := SSHPorts(root, nil); !slices.Contains(ports, 2222) || ports[0] == 0 || !slices.IsSorted(ports) {
			t.Errorf("got %v", ports)
		}
	})
}
