// Package capabilities knows which Linux capabilities each feature needs, which
// this process holds, and how to give up the rest for good.
package capabilities

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/cap"
)

// Feature is something that needs privilege, named as in status and --backend.
type Feature string

// The features.
const (
	XDP      Feature = "xdp"
	Nftables Feature = "nftables"
	Ipset    Feature = "ipset"
	// Watch is destroying other servers' sockets, and reading their ipset.
	Watch Feature = "watch"
)

// needs lists what each feature calls for after start-up. Loading XDP also takes
// CAP_BPF and CAP_PERFMON, but maps and links that are already open work without.
var needs = map[Feature][]cap.Value{
	XDP:      {cap.NET_ADMIN},
	Nftables: {cap.NET_ADMIN},
	Watch:    {cap.NET_ADMIN},
	// iptables asks about sets through a raw socket.
	Ipset: {cap.NET_ADMIN, cap.NET_RAW},
}

// Held names the capabilities in effect, such as CAP_NET_ADMIN.
func Held() []string {
	var all []cap.Value
	for v := range cap.MaxBits() {
		all = append(all, v)
	}
	return names(held(all))
}

// Raise puts every permitted capability into effect. A binary that was given
// its capabilities with "setcap …+p" starts with none.
func Raise() error {
	set := cap.GetProc()
	if err := set.Fill(cap.Effective, cap.Permitted); err != nil {
		return err
	}
	if err := set.SetProc(); err != nil {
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

// KeepOnly drops, on every thread, all that the running features no longer
// need. Neither this process nor a program that it runs can get it back.
func KeepOnly(running ...Feature) error {
	var keep []cap.Value
	for _, f := range running {
		keep = append(keep, held(needs[f])...)
	}
	if err := keepOnly(keep); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	return nil
}

func keepOnly(keep []cap.Value) error {
	// Without this, root would regain everything by running any program.
	if _, err := cap.Prctlw(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if len(held([]cap.Value{cap.SETPCAP})) > 0 {
		for v := range cap.MaxBits() {
			if slices.Contains(keep, v) {
				continue
			}
			if err := cap.DropBound(v); err != nil {
				return err
			}
		}
	}
	set := cap.NewSet()
	for _, flag := range []cap.Flag{cap.Permitted, cap.Effective} {
		if err := set.SetFlag(flag, true, keep...); err != nil {
			return err
		}
	}
	return set.SetProc()
}

func held(values []cap.Value) []cap.Value {
	set := cap.GetProc()
	return slices.DeleteFunc(slices.Clone(values), func(v cap.Value) bool {
		on, err := set.GetFlag(cap.Effective, v)
		return err != nil || !on
	})
}

func names(values []cap.Value) []string {
	list := make([]string, len(values))
	for i, v := range values {
		list[i] = strings.ToUpper(v.String())
	}
	return list
}
