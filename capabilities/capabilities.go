// Package capabilities knows which Linux capabilities each feature needs, which
// this process holds, and how to drop the rest permanently.
package capabilities

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/cap"
)

// Feature is something that needs privilege after start-up.
type Feature int

const (
	// Firewall is XDP, nftables, and watching other servers' sockets and ipset. Loading XDP
	// also takes CAP_BPF and CAP_PERFMON, but maps and links that are open work without them.
	Firewall Feature = iota
	// Ipset is enforcing with ipset and iptables, which asks about sets through a raw socket.
	Ipset
	// Logs is reading other servers' logs, whoever owns them.
	Logs
)

var needs = map[Feature][]cap.Value{
	Firewall: {cap.NET_ADMIN},
	Ipset:    {cap.NET_ADMIN, cap.NET_RAW},
	Logs:     {cap.DAC_READ_SEARCH},
}

// forStarting is all that any start needs: to bind, to load and write the kernel layers, and to read logs.
var forStarting = []cap.Value{cap.NET_ADMIN, cap.NET_RAW, cap.NET_BIND_SERVICE, cap.BPF, cap.PERFMON, cap.DAC_READ_SEARCH}

// Held names the capabilities in effect, such as CAP_NET_ADMIN.
func Held() []string {
	names := []string{}
	for v := range cap.MaxBits() {
		if isHeld(v) {
			names = append(names, strings.ToUpper(v.String()))
		}
	}
	return names
}

func isHeld(v cap.Value) bool {
	on, err := cap.GetProc().GetFlag(cap.Effective, v)
	return on && err == nil
}

// Raise puts every permitted capability into effect. A binary that was given
// its capabilities with "setcap …+p" starts with none.
func Raise() error {
	set := cap.GetProc()
	if err := errors.Join(set.Fill(cap.Effective, cap.Permitted), set.SetProc()); err != nil {
		return fmt.Errorf("raise capabilities: %w", err)
	}
	return nil
}

// Without calls f with no capability in effect, as the process will later be, and then raises them all.
func Without(f func() error) error {
	set := cap.GetProc()
	if err := errors.Join(set.ClearFlag(cap.Effective), set.SetProc()); err != nil {
		return fmt.Errorf("lower capabilities: %w", err)
	}
	return errors.Join(f(), Raise())
}

// KeepForRestart drops, on every thread, all that the running features no longer need. Neither this process
// nor a program that it runs can get it back. What a start needs is only put out of effect, for [Bequeath].
func KeepForRestart(running ...Feature) error { return keepFor(running, permitted(forStarting)) }

func keepFor(running []Feature, dormant []cap.Value) error {
	var keep []cap.Value
	for _, f := range running {
		keep = append(keep, needs[f]...)
	}
	keep = slices.DeleteFunc(keep, func(v cap.Value) bool { return !isHeld(v) })
	if err := keepOnly(keep, dormant); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	return nil
}

// Bequeath lets the next program that this process executes start as this one did.
func Bequeath() error {
	set, values := cap.GetProc(), permitted(forStarting)
	if err := errors.Join(set.SetFlag(cap.Inheritable, true, values...), set.SetProc(), cap.SetAmbient(true, values...)); err != nil {
		return fmt.Errorf("pass capabilities on: %w", err)
	}
	return nil
}

func permitted(values []cap.Value) []cap.Value {
	set := cap.GetProc()
	return slices.DeleteFunc(slices.Clone(values), func(v cap.Value) bool { on, _ := set.GetFlag(cap.Permitted, v); return !on })
}

func keepOnly(keep, dormant []cap.Value) error {
	// Without this, root would regain everything by running any program.
	if _, err := cap.Prctlw(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if isHeld(cap.SETPCAP) {
		for v := range cap.MaxBits() {
			if slices.Contains(keep, v) || slices.Contains(dormant, v) {
				continue
			}
			if err := cap.DropBound(v); err != nil {
				return err
			}
		}
	}
	set := cap.NewSet()
	return errors.Join(set.SetFlag(cap.Permitted, true, slices.Concat(keep, dormant)...), set.SetFlag(cap.Effective, true, keep...), set.SetProc())
}
