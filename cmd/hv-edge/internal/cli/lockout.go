package cli

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
)

// A million IPv4 addresses, or a whole provider's IPv6.
const widest4, widest6 = 12, 32

// checkRisks refuses the bans that are usually a slip of the finger.
func checkRisks(prefixes []netip.Prefix) error {
	caller := sshClient()
	for _, p := range prefixes {
		if p.Contains(caller) {
			return fmt.Errorf("%s covers %v, where your SSH connection comes from; add --force if you mean it", units.Prefix(p), caller)
		}
		if p.Addr().Is4() && p.Bits() < widest4 || p.Addr().Is6() && p.Bits() < widest6 {
			return fmt.Errorf("%v is huge: wider than a /%d in IPv4 or a /%d in IPv6; add --force if you mean it", p, widest4, widest6)
		}
	}
	return nil
}

// sshClient returns the address that the caller is logged in from, if any. sudo
// clears the environment, so it looks in each ancestor's too.
func sshClient() netip.Addr {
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
