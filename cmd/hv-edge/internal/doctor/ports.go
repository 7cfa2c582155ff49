package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/listeners"
)

func (e *exam) checkFirewalls() {
	const check = "firewalls"
	if e.nftables != nil && len(e.lacks("CAP_NET_ADMIN")) > 0 {
		e.report(Warn, check, "cannot be read without CAP_NET_ADMIN", "sudo hv-edge doctor")
		return
	}
	port, before := e.Config.Edge.Listen[0].Port(), len(e.findings)
	mayBlock := func(name, remedy string) {
		e.report(Warn, check, fmt.Sprintf("%s may keep visitors from port %d", name, port), "unless it is open already: "+remedy)
	}
	hasUfw := slices.Contains(e.filters, "ufw-user-input")
	for _, name := range e.filters {
		switch name {
		case "DOCKER":
			e.ok(check, "Docker's rules come after the bans, which also cover its published ports")
		case "firewalld":
			mayBlock(name, fmt.Sprintf("sudo firewall-cmd --permanent --add-port=%d/tcp --add-port=%[1]d/udp && sudo firewall-cmd --reload", port))
		case "ufw-user-input":
		case "filter":
			if hasUfw {
				mayBlock("ufw", fmt.Sprintf("sudo ufw allow %d", port))
				break
			}
			fallthrough
		default:
			mayBlock(fmt.Sprintf("the nftables table %q, which drops by default,", name),
				fmt.Sprintf(`add "meta l4proto { tcp, udp } th dport %d accept" to its input chain`, port))
		}
	}
	if slices.Contains(e.legacyTables, "filter") {
		mayBlock("iptables-legacy", fmt.Sprintf(`accept TCP and UDP port %d in "iptables-legacy -S INPUT"`, port))
	}
	if len(e.findings) == before {
		e.ok(check, "no other drops by default")
	}
}

func (e *exam) checkPorts() {
	if e.listenersErr != nil {
		e.report(Warn, "port", e.listenersErr.Error(), "mount /proc")
		return
	}
	for _, addr := range e.Config.Edge.Listen {
		ip := addr.Addr().WithZone("")
		taken := slices.IndexFunc(e.listeners, func(l listeners.Listener) bool { return e.clashes(l, addr) })
		switch {
		case e.Daemon != nil && slices.Contains(e.Daemon.Listen, addr):
			e.ok("port", fmt.Sprintf("hv-edge listens on %v", addr))
		case taken >= 0:
			l, owner := e.listeners[taken], `another user's program ("sudo ss -lntup" names it)`
			if l.PID != 0 {
				owner = fmt.Sprintf("%s (process %d)", l.Program, l.PID)
			}
			e.report(Fail, "port", fmt.Sprintf("%s port %d is taken by %s", l.Protocol, addr.Port(), owner), vacate(l.Program))
		case !ip.IsUnspecified() && !ip.IsLoopback() && !slices.Contains(e.hostAddrs, ip):
			e.report(Fail, "port", fmt.Sprintf("%v is not an address of this host", ip), fmt.Sprintf(`listen on ":%d", which also works behind NAT`, addr.Port()))
		default:
			e.ok("port", fmt.Sprintf("%v is free", addr))
		}
	}
}

func (e *exam) clashes(l listeners.Listener, addr netip.AddrPort) bool {
	if l.Addr.Port() != addr.Port() || l.Protocol == "UDP" && !e.Config.Edge.HTTP3 || e.Daemon != nil && l.PID == e.Daemon.PID {
		return false
	}
	// The IPv6 wildcard takes both families.
	covers := func(a, b netip.Addr) bool { return a == b || a.IsUnspecified() && (a.Is6() || b.Is4()) }
	return covers(l.Addr.Addr(), addr.Addr()) || covers(addr.Addr(), l.Addr.Addr())
}

func vacate(program string) string {
	if strings.HasPrefix(program, "hashiverse") {
		return "sudo systemctl disable --now hashiverse-server, and its update timer"
	}
	return "stop it; or move it to a loopback port, and name that as the upstream; or listen on another port"
}

func (e *exam) checkSSH() {
	settings := e.Config.Edge
	for _, port := range e.sshPorts {
		if settings.WholeHost && !slices.Contains(settings.KeepOpen, port) {
			e.report(Warn, "ssh", fmt.Sprintf("a ban covers the whole host, with sshd's port %d", port), fmt.Sprintf("add %d to keep_open", port))
		} else {
			e.ok("ssh", fmt.Sprintf("no ban covers port %d", port))
		}
	}
}
