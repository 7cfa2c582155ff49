package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/host"
	"github.com/hv-edge/hv-edge/edge"
)

func (c *checker) checkFirewalls() {
	const check = "firewalls"
	if c.nftables != nil && len(c.lacks("CAP_NET_ADMIN")) > 0 {
		c.report(Warn, check, "cannot be read without CAP_NET_ADMIN", "sudo hv-edge doctor")
		return
	}
	if !c.Config.Listens() {
		return
	}
	port, before := c.Config.Listeners()[0].Port(), len(c.findings)
	mayBlock := func(name, remedy string) {
		c.report(Warn, check, fmt.Sprintf("%s may block port %d", name, port), "unless it is open already: "+remedy)
	}
	hasUfw := slices.Contains(c.filters, "ufw-user-input")
	for _, name := range c.filters {
		switch name {
		case "DOCKER":
			c.ok(check, "Docker's rules come after the bans, which also cover its published ports")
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
	if slices.Contains(c.legacyTables, "filter") {
		mayBlock("iptables-legacy", fmt.Sprintf(`accept TCP and UDP port %d in "iptables-legacy -S INPUT"`, port))
	}
	if len(c.findings) == before {
		c.ok(check, "no other firewall drops by default")
	}
}

func (c *checker) checkPorts() {
	if c.listenersErr != nil {
		c.report(Warn, "port", c.listenersErr.Error(), "mount /proc")
		return
	}
	for _, addr := range c.Config.Listeners() {
		ip := addr.Addr().WithZone("")
		taken := slices.IndexFunc(c.listeners, func(l host.Listener) bool { return c.conflicts(l, addr) })
		switch {
		case c.Daemon != nil && slices.Contains(c.daemonListeners(), addr):
			c.ok("port", fmt.Sprintf("hv-edge listens on %v", addr))
		case taken >= 0:
			l, owner := c.listeners[taken], `another user's program ("sudo ss -lntup" names it)`
			if l.PID != 0 {
				owner = fmt.Sprintf("%s (process %d)", l.Program, l.PID)
			}
			c.report(Fail, "port", fmt.Sprintf("%s port %d is taken by %s", l.Protocol, addr.Port(), owner), freePortRemedy(l.Program))
		case !ip.IsUnspecified() && !ip.IsLoopback() && !slices.Contains(c.hostAddrs, ip):
			c.report(Fail, "port", fmt.Sprintf("%v is not an address of this host", ip), fmt.Sprintf(`listen on ":%d", which also works behind NAT`, addr.Port()))
		default:
			c.ok("port", fmt.Sprintf("%v is free", addr))
		}
	}
}

func (c *checker) daemonListeners() []netip.AddrPort {
	return slices.Concat(c.Daemon.Listen, c.Daemon.ListenHTTP)
}

func (c *checker) conflicts(l host.Listener, addr netip.AddrPort) bool {
	if l.Addr.Port() != addr.Port() || l.Protocol == "UDP" && (!c.Config.Edge.HTTP3 || slices.Contains(c.Config.Edge.ListenHTTP, addr)) ||
		c.Daemon != nil && l.PID == c.Daemon.PID {
		return false
	}
	// The IPv6 wildcard takes both families.
	covers := func(a, b netip.Addr) bool { return a == b || a.IsUnspecified() && (a.Is6() || b.Is4()) }
	return covers(l.Addr.Addr(), addr.Addr()) || covers(addr.Addr(), l.Addr.Addr())
}

func freePortRemedy(program string) string {
	if strings.HasPrefix(program, "hashiverse") {
		return "sudo systemctl disable --now hashiverse-server, and its update timer"
	}
	return "guard it where it is, with \"install --services-only\" or a [[service]]; or stop it; or move it to a loopback port, and name that as the upstream; or listen on another port"
}

// checkServices offers the servers that are not guarded, which is no fault.
func (c *checker) checkServices() {
	settings := c.Config.Edge
	guarded := slices.Clone(settings.Watch.Ports)
	for _, s := range settings.Services {
		guarded = append(guarded, s.Ports...)
	}
	udp := slices.IndexFunc(c.listeners, func(l host.Listener) bool {
		return l.Protocol == "UDP" && !l.Addr.Addr().IsLoopback() && slices.Contains(guarded, l.Addr.Port())
	})
	if udp >= 0 && settings.Host.Datagrams > 0 {
		c.report(Warn, "services", fmt.Sprintf("another server takes UDP on port %d, where each client may send only %d packets a second",
			c.listeners[udp].Addr.Port(), settings.Host.Datagrams), "raise host.datagrams, or set it to 0")
	}
	for _, addr := range c.Config.Listeners() {
		guarded = append(guarded, addr.Port())
	}
	for _, s := range host.Services("/", c.listeners, func(port uint16) bool { return slices.Contains(guarded, port) }) {
		c.ok("services", s.Name+" is not guarded; to guard it, add a [[service]] with "+strings.Join(s.Keys(), ", ")+`, and run "sudo hv-edge install" again`)
	}
}

func (c *checker) checkSSH() {
	settings := c.Config.Edge
	const cutsOff = ", so a ban on your own address would end your session"
	const allow = `"sudo hv-edge allow add ADDRESS" for each address that you log in from`
	for _, port := range c.sshPorts {
		// The daemon's ports stay as they were until it is restarted.
		watched, wholeHost := slices.Contains(settings.Watch.Ports, port), settings.WholeHost && !slices.Contains(settings.KeepOpen, port)
		running := c.Daemon != nil && slices.Contains(c.Daemon.Ports, port) != (c.Daemon.Scope == "host")
		at := slices.IndexFunc(settings.Services, func(s edge.Service) bool { return slices.Contains(s.Ports, port) })
		switch {
		case at >= 0 && settings.Services[at].Detector == "sshd":
			c.ok("ssh", fmt.Sprintf("bans cover port %d, but each login keeps automatic bans off its address for a day", port))
		case at >= 0:
			c.report(Warn, "ssh", fmt.Sprintf("bans cover sshd's port %d, and its service does not see who logs in"+cutsOff, port), `give it detector = "sshd"; or `+allow)
		case watched:
			c.report(Warn, "ssh", fmt.Sprintf("bans cover sshd's port %d, which is in watch.ports"+cutsOff, port), allow)
		case wholeHost:
			c.report(Warn, "ssh", fmt.Sprintf("bans cover the whole host, including sshd's port %d"+cutsOff, port), fmt.Sprintf("add %d to keep_open; or %s", port, allow))
		case slices.ContainsFunc(c.Config.Listeners(), func(l netip.AddrPort) bool { return l.Port() == port && !l.Addr().IsLoopback() }):
			c.report(Warn, "ssh", fmt.Sprintf("bans cover sshd's port %d on every address, since it is in listen"+cutsOff, port), "give sshd another port; or "+allow)
		case running:
			c.report(Warn, "ssh", fmt.Sprintf("the running daemon's bans cover sshd's port %d"+cutsOff, port), "restart hv-edge with this configuration; or "+allow)
		default:
			c.ok("ssh", fmt.Sprintf("bans never block port %d", port))
		}
	}
}
