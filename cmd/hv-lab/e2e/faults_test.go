package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

func TestAnInterfaceThatAppearsLateOrAgainIsGuarded(t *testing.T) {
	t.Parallel()
	for _, layer := range []string{"xdp", "nftables"} {
		t.Run(layer, func(t *testing.T) {
			r := install(t, newLab(t), public+fmt.Sprintf("backend = %q", layer))
			check(t, r.lab.Unplug())
			check(t, r.Start())
			// The gateway is not known to be one yet, and must be spared once it is.
			r.do("ban 192.0.2.0/24")
			r.inEachFamily(func(s familyRig) { r.do("ban " + s.addr(1, 1).String()) })
			for round, stopped := range []bool{false, false, true} {
				if stopped {
					r.Kill()
				}
				if round > 0 {
					check(t, r.lab.Unplug())
				}
				check(t, r.lab.Plug())
				if stopped {
					check(t, r.Start())
				}
				r.inBothFamilies(func(s familyRig) {
					bad, good := s.at(1, 1), s.at(1, 2)
					s.served(good)
					s.eventually("the ban is enforced", func() bool { return bad.Dropped(s.Context(), lab.Port) })
				})
				gateway := r.visitor(lab.Gateway4.String())
				r.eventually("the gateway is spared", func() bool { return gateway.Ping(t.Context()) == nil })
				r.eventually("all is well", func() bool { s := r.report(); return s.Healthy && s.EnforcedBy[0] == layer })
			}
		})
	}
}

func (r *rig) descriptors() int {
	r.Helper()
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", r.WorkerPID()))
	check(r.T, err)
	return len(open)
}

func TestCommandsWorkWhileAFloodWantsEveryDescriptor(t *testing.T) {
	t.Parallel()
	const limit = 200
	for name, fitted := range map[string]bool{"a low limit at start": true, "a limit lowered later": false} {
		t.Run(name, func(t *testing.T) {
			r := install(t, newLab(t, "prlimit"), public+"[limits]\nhandshake_timeout = '5m'")
			if fitted {
				r.Under = []string{"prlimit", fmt.Sprint("--nofile=", limit)}
			}
			check(t, r.Start())
			check(t, unix.Prlimit(r.WorkerPID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}, nil))
			s := familyRig{rig: r}
			var flood []net.Conn
			for i := range 2 * limit {
				// A refused connection may be reset before it is known to be open.
				if conn, err := s.at(1+i%20, 1).Connect(t.Context()); err == nil {
					flood = append(flood, conn)
				}
			}
			r.eventually("the flood is felt", func() bool {
				return strings.Contains(r.Log(), "too many open files") || fitted && r.total("refused_global_full") > 0
			})
			if starved := strings.Contains(r.Log(), "too many open files"); starved == fitted {
				t.Errorf("out of descriptors: %v, with %d open", starved, r.descriptors())
			}

			for range 3 {
				for _, line := range []string{"status", "conns", "why 203.0.113.1", "ban 203.0.113.1", "bans", "unban 203.0.113.1"} {
					r.do(line)
				}
			}
			r.do("ban 203.0.113.2")
			r.dropped(r.visitor("203.0.113.2"))

			for _, conn := range flood {
				conn.Close()
			}
			honest := s.at(30, 1)
			r.eventually("an honest client is served", func() bool { return honest.Ping(t.Context()) == nil })
			s.until("all is well", func() bool { s := r.report(); return s.Healthy && s.Tables["connections"].Used == 0 })
		})
	}
}

func TestAReloadThatTheKernelRefusesIsOnRecord(t *testing.T) {
	r := install(t, newLab(t, "iptables", "ip6tables", "ipset"), public+"backend = 'ipset'")
	tools := filepath.Join(r.Dir, "tools")
	check(t, os.Mkdir(tools, 0o755))
	for _, name := range []string{"iptables-save", "iptables-restore", "ip6tables-save", "ip6tables-restore"} {
		path, err := exec.LookPath(name)
		check(t, errors.Join(err, os.Symlink(path, filepath.Join(tools, name))))
	}
	r.Env = []string{"PATH=" + tools}
	check(t, r.Start())
	check(t, os.Rename(tools, tools+".gone"))
	r.tool("iptables", "-t", "raw", "-F")
	r.awaitProblem("ipset")

	check(t, r.Configure(public+"backend = 'ipset'\nprofile = 'strict'"))
	r.refuses("reload", "not yet in the kernel")
	if profile := query[struct{ Profile string }](r, "status").Profile; profile != "strict" {
		t.Errorf("status names the profile %s", profile)
	}
	check(t, os.Rename(tools+".gone", tools))
	familyRig{rig: r}.until("the layer is repaired", func() bool { return r.report().Healthy })
	check(t, r.Configure(public+"backend = 'ipset'"))
	if said := r.do("reload"); !strings.Contains(said, "limits.connections_per_source") {
		t.Errorf("going back: %s", said)
	}
}

func TestARestartOnAFullDiskGuardsAndServes(t *testing.T) {
	r := install(t, newLab(t), public)
	check(t, os.Mkdir(r.StateDir(), 0o700))
	check(t, unix.Mount("tmpfs", r.StateDir(), "tmpfs", 0, "size=4m,mode=0700"))
	check(t, r.Start())
	author, banned, listed := r.visitor("198.51.100.10"), r.visitor("198.51.100.66"), r.visitor("203.0.113.1")
	r.do("ban 198.51.100.66")
	r.do("lists import --name kept " + r.saveList("kept", "203.0.113.1\n"))
	receipt, err := post(t.Context(), author)
	check(t, err)
	r.Kill()
	r.do("cleanup")
	filler := filepath.Join(r.StateDir(), "filler")
	if err := os.WriteFile(filler, make([]byte, 4<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}

	check(t, r.Start())
	replace := "lists import --name kept " + r.saveList("other", "203.0.113.2\n")
	r.refuses(replace, "no space left on device")
	r.refuses("client post first", "no space left on device")
	r.dropped(banned)
	r.dropped(listed)
	r.serves(author, receipt)

	check(t, os.Remove(filler))
	r.do(replace)
	r.do("client post second")
	r.served(listed)
	// The history tries again in its own time.
	r.eventually("it is healthy again", func() bool { status := r.report(); return status.Healthy && slices.Contains(status.EnforcedBy, "xdp") })
}
