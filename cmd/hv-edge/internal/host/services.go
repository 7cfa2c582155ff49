package host

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Service is a server that others can reach, as a [[service]] would describe it.
type Service struct {
	Name  string
	Ports []uint16
	// Log is empty for the journal.
	Detector, Log string
}

// knownServers go by their programs' names. One that has logs gets its detector only if one of them exists.
var knownServers = []struct {
	name, detector string
	programs, logs []string
}{
	{"ssh", "sshd", []string{"sshd"}, nil},
	{"postfix", "postfix", []string{"master"}, nil},
	{"dovecot", "dovecot", []string{"dovecot", "imap-login", "pop3-login"}, nil},
	{"nginx", "access-log", []string{"nginx"}, []string{"/var/log/nginx/access.log"}},
	{"apache", "access-log", []string{"apache2", "httpd"}, []string{"/var/log/apache2/access.log", "/var/log/httpd/access_log"}},
	{"caddy", "access-log", []string{"caddy"}, []string{"/var/log/caddy/access.log"}},
	{"traefik", "access-log", []string{"traefik"}, []string{"/var/log/traefik/access.log"}},
	{"containers", "", []string{"docker-proxy", "conmon"}, nil},
}

// Services finds the known servers among the listeners, on the ports that are not taken.
func Services(root string, listening []Listener, taken func(port uint16) bool) (found []Service) {
	sshPorts, claimed := SSHPorts(root, listening), map[uint16]bool{}
	for _, known := range knownServers {
		s := Service{Name: known.name}
		for _, l := range listening {
			port := l.Addr.Port()
			// systemd may listen on sshd's behalf.
			runs := slices.Contains(known.programs, l.Program) || known.name == "ssh" && l.PID == 1 && slices.Contains(sshPorts, port)
			if runs && l.Protocol == "TCP" && !l.Addr.Addr().IsLoopback() && !claimed[port] && !taken(port) {
				s.Ports, claimed[port] = append(s.Ports, port), true
			}
		}
		for _, log := range known.logs {
			if _, err := os.Stat(filepath.Join(root, log)); err == nil {
				s.Log = log
			}
		}
		if known.logs == nil || s.Log != "" {
			s.Detector = known.detector
		}
		if slices.Sort(s.Ports); len(s.Ports) > 0 {
			found = append(found, s)
		}
	}
	return found
}

// ImageListeners stands in for Listeners in an image that is not running. It finds only sshd, by its files.
func ImageListeners(root string) (listening []Listener) {
	if _, err := os.Lstat(filepath.Join(root, "/etc/ssh/sshd_config")); err != nil {
		return nil
	}
	for _, port := range SSHPorts(root, nil) {
		listening = append(listening, Listener{Addr: netip.AddrPortFrom(netip.IPv6Unspecified(), port), Protocol: "TCP", Program: "sshd"})
	}
	return listening
}

// Keys returns its lines of configuration.
func (s Service) Keys() []string {
	ports, _ := json.Marshal(s.Ports) // Numbers always marshal.
	keys := []string{fmt.Sprintf("name = %q", s.Name), "ports = " + strings.ReplaceAll(string(ports), ",", ", ")}
	if s.Detector != "" {
		keys = append(keys, fmt.Sprintf("detector = %q", s.Detector))
	}
	if s.Log != "" {
		keys = append(keys, fmt.Sprintf("log = %q", s.Log))
	}
	return keys
}
