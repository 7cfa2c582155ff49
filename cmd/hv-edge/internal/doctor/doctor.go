// Package doctor checks whether a host suits hv-edge, and says how to fix it.
package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Level is how much a finding matters.
type Level string

// With a warning, hv-edge runs, but not at its best. With a failure, it cannot run or is unhealthy.
const (
	OK   Level = "ok"
	Warn Level = "warn"
	Fail Level = "fail"
)

// Finding is the outcome of one check. Remedy is empty only if all is well.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy"`
}

type checker struct {
	Facts
	findings []Finding
}

func (c *checker) ok(check, detail string) { c.report(OK, check, detail, "") }

func (c *checker) report(level Level, check, detail, remedy string) {
	c.findings = append(c.findings, Finding{check, level, detail, remedy})
}

// Check checks the host for the daemon that runs, or for one started from here.
func (f Facts) Check() []Finding {
	c := &checker{Facts: f}
	for _, check := range []func(){
		c.checkKernel, c.checkCapabilities, c.checkLayers, c.checkPins, c.checkInterfaces, c.checkFirewalls,
		c.checkSynCookies, c.checkDescriptors, c.checkPorts, c.checkServices, c.checkSSH, c.checkClock, c.checkReleases, c.checkSandbox, c.checkDaemon,
	} {
		check()
	}
	return c.findings
}

// BeforeInstall leaves out what the service's unit provides, and the health of the version being replaced.
func (f Facts) BeforeInstall() []Finding {
	return slices.DeleteFunc(f.Check(), func(finding Finding) bool {
		return slices.Contains([]string{"capabilities", "bpffs", "descriptors", "daemon"}, finding.Check)
	})
}

func (c *checker) checkSynCookies() {
	if c.synCookies == "1" || c.synCookies == "2" {
		c.ok("syn cookies", "on")
		return
	}
	c.report(Warn, "syn cookies", "off, so a flood of forged SYNs can fill the backlog",
		"echo net.ipv4.tcp_syncookies=1 | sudo tee /etc/sysctl.d/60-syncookies.conf && sudo sysctl --system")
}

func (c *checker) checkDescriptors() {
	// The stores, netlink and the node's own calls take the rest.
	const forDaemon, maxForUpstream = 256, 8192
	connections, extra := c.Config.Edge.Host.Connections, forDaemon
	if c.Config.Proxies() {
		extra += min(connections, maxForUpstream)
	}
	detail := fmt.Sprintf("a limit of %d open files, for %d connections", c.descriptors, connections)
	if c.descriptors >= uint64(connections+extra) {
		c.ok("descriptors", detail)
		return
	}
	c.report(Warn, "descriptors", detail+": fewer will be admitted",
		fmt.Sprintf(`raise it to %d with "ulimit -n", or with LimitNOFILE= in the unit`, connections+extra))
}

func (c *checker) checkClock() {
	if !c.Config.Listens() {
		return
	}
	if c.clockSynced {
		c.ok("clock", "synchronised")
		return
	}
	harm := "certificates are renewed by the date"
	if c.Config.RunsNode() {
		harm = "Hashiverse servers refuse requests with a wrong timestamp"
	}
	c.report(Warn, "clock", "not synchronised; "+harm, "sudo timedatectl set-ntp true, or install chrony")
}

func (c *checker) checkDaemon() {
	if c.Daemon == nil {
		return
	}
	if len(c.Daemon.Problems) == 0 {
		c.ok("daemon", fmt.Sprintf("%s is healthy, and bans are enforced by %s", c.Daemon.Version, cmp.Or(strings.Join(c.Daemon.EnforcedBy, ", "), "nothing")))
	}
	for _, problem := range c.Daemon.Problems {
		c.report(Fail, "daemon", problem, `look for the cause in "journalctl -u hv-edge"`)
	}
}
