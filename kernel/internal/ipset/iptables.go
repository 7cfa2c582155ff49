package ipset

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

const (
	// scopeChain picks the packets that a ban covers; sourceChain looks their source up.
	scopeChain  = "HV-EDGE"
	sourceChain = "HV-EDGE-SOURCES"
	jump        = "PREROUTING -j " + scopeChain

	portsPerRule = 15 // multiport's limit
	// lockWait is how many seconds iptables waits for another program's change.
	lockWait       = "5"
	commandTimeout = 10 * time.Second

	// privateLock is a file that any process can open, and no other has reason to lock.
	sharedLock, privateLock = "/run/xtables.lock", "/proc/self/stat"
)

// family is an IP version.
type family struct {
	id      uint8
	version string
	program string
	halves  [2]netip.Prefix
}

var (
	ipv4 = &family{unix.AF_INET, "4", "iptables", [2]netip.Prefix{netip.MustParsePrefix("0.0.0.0/1"), netip.MustParsePrefix("128.0.0.0/1")}}
	ipv6 = &family{unix.AF_INET6, "6", "ip6tables", [2]netip.Prefix{netip.MustParsePrefix("::/1"), netip.MustParsePrefix("8000::/1")}}
)

// families leaves out IPv6 where the kernel has none, since ip6tables fails there.
func families() []*family {
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return []*family{ipv4}
	}
	if err == nil {
		unix.Close(fd)
	}
	return []*family{ipv4, ipv6}
}

// rules returns the family's rules, as iptables-restore reads them.
func (f *family) rules(state layer.State, allowed, bans []*set) (rules []string) {
	scope := state.Scope
	add := func(chain, format string, args ...any) {
		rules = append(rules, "-A "+chain+" "+fmt.Sprintf(format, args...))
	}
	lookUp := func(sets []*set, target string) {
		for _, s := range sets {
			if s.family == f {
				add(sourceChain, "-m set --match-set %s src -j %s", s.name, target)
			}
		}
	}
	lookUp(allowed, "RETURN")
	lookUp(bans, "DROP")

	const pass, checkSource = "-j RETURN", "-g " + sourceChain
	onPort := checkSource
	if scope.WholeHost {
		onPort = pass
	}
	add(scopeChain, "-i lo %s", pass)
	for ports := range slices.Chunk(layer.NamedPorts(scope), portsPerRule) {
		numbers := make([]string, len(ports))
		for i, port := range ports {
			numbers[i] = strconv.Itoa(int(port))
		}
		for _, protocol := range []string{"tcp", "udp"} {
			add(scopeChain, "-p %s -m multiport --dports %s %s", protocol, strings.Join(numbers, ","), onPort)
		}
	}
	if !scope.WholeHost {
		return rules
	}

	// A later fragment shows no port, and is useless unless the first one passed.
	passLaterFragments := len(scope.KeepOpen) > 0
	if f == ipv4 {
		add(scopeChain, "-p icmp --icmp-type %d/%d %s", layer.ICMPUnreachable, layer.ICMPFragmentationNeeded, pass)
		if passLaterFragments {
			add(scopeChain, "-f %s", pass)
		}
	} else {
		for _, kind := range layer.EssentialICMPv6() {
			add(scopeChain, "-p ipv6-icmp --icmpv6-type %d %s", kind, pass)
		}
		if passLaterFragments {
			const fragment = "-m frag --fragid 0:4294967295"
			add(scopeChain, "%s --fragfirst %s", fragment, checkSource)
			add(scopeChain, "%s %s", fragment, pass)
		}
	}
	for _, r := range state.ClientPorts {
		add(scopeChain, "-p tcp --dport %d:%d ! --tcp-flags ACK,RST NONE %s", r.First, r.Last, pass)
		for _, port := range layer.ReplySourcePorts() {
			add(scopeChain, "-p udp --sport %d --dport %d:%d %s", port, r.First, r.Last, pass)
		}
	}
	add(scopeChain, checkSource)
	return rules
}

// listing is our part of the raw table.
type listing struct {
	// rules are those of our chains, in iptables' own spelling.
	rules          []string
	jumps          int
	packets, bytes uint64
}

func (f *family) list() (listing, error) {
	saved, err := run(f.program+"-save", "", "--counters", "--table", "raw")
	return parseListing(saved), err
}

func parseListing(saved string) (l listing) {
	for line := range strings.Lines(saved) {
		counters, rule, _ := strings.Cut(strings.TrimSpace(line), " -A ")
		switch chain, _, _ := strings.Cut(rule, " "); {
		case rule == jump:
			l.jumps++
		case chain == scopeChain, chain == sourceChain:
			l.rules = append(l.rules, rule)
			var packets, bytes uint64
			if _, err := fmt.Sscanf(counters, "[%d:%d]", &packets, &bytes); err == nil && strings.HasSuffix(rule, "-j DROP") {
				l.packets += packets
				l.bytes += bytes
			}
		}
	}
	return l
}

// install replaces our rules in one transaction, and reads them back.
func (f *family) install(rules []string) (listing, error) {
	before, err := f.list()
	if err != nil {
		return listing{}, err
	}
	commands := rules
	if before.jumps == 0 {
		commands = append(slices.Clone(rules), "-I "+jump)
	}
	if err := f.restore(commands); err != nil {
		return listing{}, err
	}
	after, err := f.list()
	if err == nil && (len(after.rules) != len(rules) || after.jumps == 0) {
		err = fmt.Errorf("%s-save does not show the rules just written", f.program)
	}
	return after, err
}

// uninstall reports whether there was anything to remove.
func (f *family) uninstall() (bool, error) {
	before, err := f.list()
	if err != nil {
		return false, err
	}
	commands := append(slices.Repeat([]string{"-D " + jump}, before.jumps), "-X "+scopeChain, "-X "+sourceChain)
	return before.jumps+len(before.rules) > 0, f.restore(commands)
}

// restore empties our chains, creating them if need be, and runs the commands.
func (f *family) restore(commands []string) error {
	script := fmt.Sprintf("*raw\n:%s - [0:0]\n:%s - [0:0]\n%s\nCOMMIT\n", scopeChain, sourceChain, strings.Join(commands, "\n"))
	_, err := run(f.program+"-restore", script, "--noflush", "--wait", lockWait)
	return err
}

func run(program, input string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	if !canShareLock() {
		cmd.Env = append(os.Environ(), "XTABLES_LOCKFILE="+privateLock)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{AmbientCaps: capabilitiesToPass()}
	out, err := cmd.Output()
	if err != nil {
		if said := strings.Fields(stderr.String()); len(said) > 0 {
			err = fmt.Errorf("%w: %s", err, strings.Join(said, " "))
		}
		return "", fmt.Errorf("%s: %w", program, err)
	}
	return string(out), nil
}

// canShareLock reports whether iptables-legacy can open its lock, which belongs to root. Without it, the
// kernel still refuses a table that has gained or lost a rule since it was read, and the write is retried.
func canShareLock() bool {
	path := cmp.Or(os.Getenv("XTABLES_LOCKFILE"), sharedLock)
	err := unix.Faccessat(unix.AT_FDCWD, path, unix.R_OK, unix.AT_EACCESS)
	if errors.Is(err, unix.ENOENT) {
		err = unix.Faccessat(unix.AT_FDCWD, filepath.Dir(path), unix.W_OK, unix.AT_EACCESS)
	}
	return err == nil
}

// capabilitiesToPass lists those that iptables needs and that this process
// holds. A child of root inherits them anyway.
func capabilitiesToPass() (pass []uintptr) {
	var held [2]unix.CapUserData
	if unix.Geteuid() == 0 || unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]) != nil {
		return nil
	}
	for _, capability := range []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW} {
		if held[0].Permitted&(1<<capability) != 0 {
			pass = append(pass, capability)
		}
	}
	return pass
}
