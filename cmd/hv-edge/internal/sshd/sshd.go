// Package sshd finds the ports on which a host takes SSH connections.
package sshd

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/listeners"
)

const (
	defaultPort = 22
	// maxIncludes bounds the files read, which may include each other.
	maxIncludes = 256
)

// Ports lists, in order, every port that the files under root give to sshd, and those
// that it listens on now. One too many is harmless, and one too few is a lock-out.
func Ports(root string, listening []listeners.Listener) []uint16 {
	s := search{root: root}
	s.readConfig("/etc/ssh/sshd_config")
	if len(s.ports) == 0 || s.needsPort && !s.hasPort {
		s.ports = append(s.ports, defaultPort)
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

type search struct {
	root     string
	ports    []uint16
	included int
	// needsPort is set by a ListenAddress that names none, and hasPort by a Port.
	needsPort, hasPort bool
}

// directives calls use with the lower-case key and the values of each line in the matching files.
func (s *search) directives(pattern string, use func(key string, values []string)) {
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

func (s *search) readConfig(pattern string) {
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
func (s *search) readSocket(unit string) {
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

func (s *search) add(text string) {
	if port, err := strconv.ParseUint(text, 10, 16); err == nil && port != 0 {
		s.ports = append(s.ports, uint16(port))
	}
}
