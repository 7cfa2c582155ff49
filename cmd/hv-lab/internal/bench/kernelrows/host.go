package kernelrows

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/hv-edge/hv-edge/bpf/bpftest"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

// linkName is the interface at both ends of a lab's link.
const linkName = "eth0"

// family is one version of IP.
type family struct {
	name string
	// like is what its sources look like, and host is where they send.
	like, host netip.Addr
}

var (
	ipv4 = family{"IPv4", netip.IPv4Unspecified(), lab.Host4}
	ipv6 = family{"IPv6", netip.MustParseAddr("3fff::"), lab.Host6}
)

func (f family) source(n int) netip.Addr { return bpftest.Source(f.like, uint32(n)) }

// list writes the first sources, one a line and in no order, each between before and after.
func (f family) list(size int, before, after string) (text []byte) {
	for n := range size {
		text = append(append(f.source(n).AppendTo(append(text, before...)), after...), '\n')
	}
	return text
}

func inLab(binary string, do func(*lab.Lab) error) error {
	l, err := lab.New(binary)
	if err != nil {
		return err
	}
	return errors.Join(do(l), l.Close())
}

func startDaemon(l *lab.Lab, settings string) (*lab.Appliance, error) {
	a, err := l.Install("listen = \":443\"\n" + settings)
	if err != nil {
		return nil, err
	}
	return a, a.Start()
}

func save(l *lab.Lab, name string, text []byte) (path string, err error) {
	path = filepath.Join(l.Dir, name)
	return path, os.WriteFile(path, text, 0o644)
}

func runAll(l *lab.Lab, commands ...[]string) error {
	for _, command := range commands {
		if _, err := l.Host.Output(command[0], command[1:]...); err != nil {
			return err
		}
	}
	return nil
}

const ipsetName = "bans"

var dropIpsetMembers = []string{"iptables", "-I", "INPUT", "-m", "set", "--match-set", ipsetName, "src", "-j", "DROP"}
