// Package doctor checks whether a host suits hv-edge, and says how to mend it.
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

type exam struct {
	Facts
	findings []Finding
}

func (e *exam) ok(check, detail string) { e.report(OK, check, detail, "") }

func (e *exam) report(level Level, check, detail, remedy string) {
	e.findings = append(e.findings, Finding{check, level, detail, remedy})
}

// Examine judges the host for the daemon that runs, or for one started from here.
func (f Facts) Examine() []Finding {
	e := &exam{Facts: f}
	for _, check := range []func(){
		e.checkKernel, e.checkCapabilities, e.checkLayers, e.checkPins, e.checkInterfaces, e.checkFirewalls,
		e.checkSynCookies, e.checkDescriptors, e.checkPorts, e.checkSSH, e.checkClock, e.checkDaemon,
	} {
		check()
	}
	return e.findings
}

// BeforeInstall leaves out what the service's unit provides, and the health of the version being replaced.
func (f Facts) BeforeInstall() []Finding {
	return slices.DeleteFunc(f.Examine(), func(finding Finding) bool {
		return slices.Contains([]string{"capabilities", "bpffs", "descriptors", "daemon"}, finding.Check)
	})
}

func (e *exam) checkSynCookies() {
	if e.synCookies == "1" || e.synCookies == "2" {
		e.ok("syn cookies", "on")
		return
	}
	e.report(Warn, "syn cookies", "off, so a flood of forged SYNs can fill the backlog",
		"echo net.ipv4.tcp_syncookies=1 | sudo tee /etc/sysctl.d/60-syncookies.conf && sudo sysctl --system")
}

func (e *exam) checkDescriptors() {
	// The stores, netlink and the node's own calls take the rest.
	const forOurselves, mostForUpstream = 256, 8192
	connections, spare := e.Config.Edge.Host.Connections, forOurselves
	if e.Config.Upstream.URL != nil {
		spare += min(connections, mostForUpstream)
	}
	detail := fmt.Sprintf("a limit of %d open files, for %d connections", e.descriptors, connections)
	if e.descriptors >= uint64(connections+spare) {
		e.ok("descriptors", detail)
		return
	}
	e.report(Warn, "descriptors", detail+": fewer will be admitted",
		fmt.Sprintf(`raise it to %d with "ulimit -n", or with LimitNOFILE= in the unit`, connections+spare))
}

func (e *exam) checkClock() {
	if e.clockSynced {
		e.ok("clock", "synchronised")
		return
	}
	e.report(Warn, "clock", "not synchronised; peers refuse work that is stamped with the wrong time",
		"sudo timedatectl set-ntp true, or install chrony")
}

func (e *exam) checkDaemon() {
	if e.Daemon == nil {
		return
	}
	if len(e.Daemon.Problems) == 0 {
		e.ok("daemon", fmt.Sprintf("%s is healthy, and enforces by %s", e.Daemon.Version, cmp.Or(strings.Join(e.Daemon.EnforcedBy, ", "), "nothing")))
	}
	for _, problem := range e.Daemon.Problems {
		e.report(Fail, "daemon", problem, `"journalctl -u hv-edge" shows how it began`)
	}
}
