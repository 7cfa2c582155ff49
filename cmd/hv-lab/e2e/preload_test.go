package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

func TestPreloadCoversWatchedPortsUntilTheDaemonStarts(t *testing.T) {
	for name, settings := range map[string]string{"auto": "", "ipset": `backend = "ipset"`, "host scope": `scope = "host"`} {
		t.Run(name, func(t *testing.T) {
			r := install(t, newLab(t, "iptables"), settings+"\n"+watchSettings+"[lists]\nblock = [\"198.51.100.64/28\"]")
			r.ownPort()
			check(t, r.Start())
			r.do("ban 203.0.113.7")
			r.do("allow add 198.51.100.67")
			banned, listed, allowed, honest := r.visitor("203.0.113.7"), r.visitor("198.51.100.66"), r.visitor("198.51.100.67"), r.visitor("198.51.100.10")
			expect := func(when string, inForce bool) {
				t.Helper()
				for v, want := range map[*lab.Visitor]bool{banned: inForce, listed: inForce, allowed: false, honest: false} {
					if got := v.Dropped(t.Context(), watchedPort); got != want {
						t.Errorf("%s: %s is dropped: %t", when, v.Addr, got)
					}
				}
			}
			if said := r.do("preload"); !strings.Contains(said, "Nothing to do") {
				t.Errorf("beside the daemon: %s", said)
			}
			check(t, r.Stop())
			r.do("cleanup")
			expect("as after a reboot", false)

			r.do("preload")
			expect("preloaded", true)
			if banned.Dropped(t.Context(), watchedPort+1) {
				t.Error("a port that is not watched is covered")
			}
			check(t, r.Start())
			expect("started", true)
			r.do("unban 203.0.113.7")
			if banned.Dropped(t.Context(), watchedPort) || !r.report().Healthy {
				t.Errorf("the daemon did not take over: %+v", r.report())
			}
		})
	}
}

func TestPreloadLeavesDamageForTheDaemonToReport(t *testing.T) {
	r := install(t, newLab(t), watchSettings)
	check(t, os.MkdirAll(r.StateDir(), 0o700))
	check(t, os.WriteFile(filepath.Join(r.StateDir(), "bans.db"), []byte("damaged"), 0o600))
	r.do("preload")
	check(t, r.Start())
	r.awaitProblem("the ban store could not be read whole")
}
