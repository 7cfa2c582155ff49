package host

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/prometheus/procfs"
)

const (
	defaultSSHPort = 22
	// maxIncludes bounds the files read, which may include each other.
	maxIncludes = 256
)

// SSHPorts lists, in order, every port that the files under root give to sshd, and those
// that it listens on now. An extra port is harmless, but a missed one could lock the operator out.
func SSHPorts(root string, listening []Listener) []uint16 {
	s := sshSearch{root: root}
	s.readConfig("/etc/ssh/sshd_config")
	if len(s.ports) == 0 || s.needsPort && !s.hasPort {
		s.ports = append(s.ports, defaultSSHPort)
	}
	s.readSocket("ssh.socket")
	s.readSocket("sshd.socket")
	for _, l := range listening {
		// Those on loopback are sessions' forwarded ports.
		if (l.Program == "sshd" || l.Program == "dropbear") && !l.Addr.Addr().IsLoopback() {
			s.ports = append(s.ports, l.Addr.Port())
		}
	}
	slices.Sort(s.ports)
	return slices.Compact(s.ports)
}

// sshSearch collects ports from the files of sshd and of its socket units.
type sshSearch struct {
	root     string
	ports    []uint16
	included int
	// needsPort is set by a ListenAddress that names none, and hasPort by a Port.
	needsPort, hasPort bool
}

// directives calls use with the lower-case key and the values of each line in the matching files.
func (s *sshSearch) directives(pattern string, use func(key string, values []string)) {
	paths, _ := filepath.Glob(filepath.Join(s.root, pattern)) // A bad pattern matches nothing.
	for _, path := range paths {
		if s.included++; s.included > maxIncludes {
			return
		}
		text, _ := os.ReadFile(path) // An unreadable file names no port.
		for line := range strings.Lines(string(text)) {
			line, _, _ = strings.Cut(line, "#")
			words := strings.FieldsFunc(line, func(r rune) bool { return unicode.IsSpace(r) || r == '=' || r == '"' })
			if len(words) > 1 {
				use(strings.ToLower(words[0]), words[1:])
			}
		}
	}
}

func (s *sshSearch) readConfig(pattern string) {
	s.directives(pattern, func(key string, values []string) {
		switch key {
		case "port":
			s.hasPort = true
			s.add(values[0])
		case "listenaddress":
			if _, port, err := net.SplitHostPort(values[0]); err == nil {
				s.add(port)
			} else {
				s.needsPort = true
			}
		case "include":
			for _, included := range values {
				if !filepath.IsAbs(included) {
					included = "/etc/ssh/" + included
				}
				s.readConfig(included)
			}
		}
	})
}

// readSocket reads a socket unit, if systemd listens on sshd's behalf.
func (s *sshSearch) readSocket(unit string) {
	if _, err := os.Lstat(filepath.Join(s.root, "/etc/systemd/system/sockets.target.wants", unit)); err != nil {
		return
	}
	for _, dir := range []string{"/lib/systemd/system/", "/usr/lib/systemd/system/", "/etc/systemd/system/"} {
		for _, pattern := range []string{dir + unit, dir + unit + ".d/*.conf"} {
			s.directives(pattern, func(key string, values []string) {
				if key == "listenstream" {
					s.add(values[0][strings.LastIndex(values[0], ":")+1:])
				}
			})
		}
	}
}

func (s *sshSearch) add(text string) {
	if port, err := strconv.ParseUint(text, 10, 16); err == nil && port != 0 {
		s.ports = append(s.ports, uint16(port))
	}
}

// SSHClient returns the address that the caller is logged in from, if any. sudo
// clears the environment, so it looks in each ancestor's too.
func SSHClient() netip.Addr {
	for process, err := procfs.Self(); err == nil; {
		environment, _ := process.Environ() // Another user's is unreadable, and an ancestor's may not be.
		for _, variable := range environment {
			if value, ok := strings.CutPrefix(variable, "SSH_CONNECTION="); ok {
				text, _, _ := strings.Cut(value, " ")
				addr, _ := netip.ParseAddr(text) // No prefix contains the zero address.
				return addr.Unmap().WithZone("")
			}
		}
		var stat procfs.ProcStat
		if stat, err = process.Stat(); err == nil {
			process, err = procfs.NewProc(stat.PPID)
		}
	}
	return netip.Addr{}
}
