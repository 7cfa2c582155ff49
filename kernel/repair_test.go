package kernel

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

func TestDamageIsRepaired(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		layer        Layer
		name, damage string
	}{
		{Nftables, "deleted rule", "nft delete rule inet hv_edge sources handle $(nft -a list chain inet hv_edge sources | sed -n '/banned_v4_32/s/.*handle //p')"},
		{Nftables, "inserted rule", "nft insert rule inet hv_edge prerouting accept"},
		{Nftables, "flushed set", "nft flush set inet hv_edge banned_v6_128_g1"},
		{Nftables, "deleted element", "nft delete element inet hv_edge banned_v4_32_g1 { 198.51.100.7 }"},
		{Nftables, "added element", "nft add element inet hv_edge banned_v4_32_g1 { 198.51.100.8 }"},
		{Nftables, "dormant table", "nft add table inet hv_edge '{ flags dormant; }'"},
		{Nftables, "moved chain", "nft 'flush table inet hv_edge; delete chain inet hv_edge prerouting; add chain inet hv_edge prerouting { type filter hook output priority 0; }'"},
		{Nftables, "reloaded ruleset", `saved=$(nft list ruleset) && printf 'flush ruleset\n%s\n' "$saved" | nft -f -`},
		{Ipset, "flushed table", "iptables -t raw -F && iptables -t raw -X"},
		{Ipset, "deleted jump", "ip6tables -t raw -D PREROUTING 1"},
		{Ipset, "deleted rule", "iptables -t raw -D HV-EDGE-SOURCES 3"},
		{Ipset, "flushed set", "ipset flush hv_edge_banned_v6"},
		{Ipset, "deleted element", "ipset del hv_edge_banned_v4 198.51.100.7"},
		{Ipset, "exchanged element", "ipset add hv_edge_banned_v4 198.51.100.8 && ipset del hv_edge_banned_v4 198.51.100.7"},
		{Ipset, "everything gone", "iptables -t raw -F && ip6tables -t raw -F && ipset destroy"},
		{XDP, "deleted pins", `rm -r "$0"/netns-*`},
	} {
		t.Run(string(c.layer)+"/"+c.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, c.layer)
			r.options.Scope = Scope{WholeHost: true, KeepOpen: []uint16{sshPort}}
			r.open(slices.Concat(abusers.lasting(time.Hour), group{prefix("203.0.113.0/27"), prefix("fd00::/63")}.forever())...)
			r.expect(dropped, abusers)
			r.expectNoRepair()
			r.exec("sh", "-c", c.damage, r.options.PinDir)
			r.run()
			r.await("the repair", func() bool { s := r.status(); return s.Healthy && s.Repairs == 1 })
			if s := r.status(); s.DroppedPackets < 4 {
				t.Errorf("the counters fell: %+v", s)
			}
			r.must(r.fw.Close())
			r.expect(dropped, abusers)
			r.expect(passed, neighbours)
		})
	}
}

func TestFlushedRulesetIsRepaired(t *testing.T) {
	t.Parallel()
	for _, layer := range allLayers {
		t.Run(string(layer), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, layer)
			r.open(append(many(1000, time.Time{}), abusers.forever()...)...)
			r.run()
			r.exec("nft", "flush ruleset")
			r.await("the repair", func() bool { return r.all(dropped, abusers) })
		})
	}
}

func TestUpdateRepairsWhatItMeets(t *testing.T) {
	t.Parallel()
	r := newRig(t, Nftables)
	r.open(abusers.forever()...)
	for _, ban := range []group{neighbours, subnets} { // into a set that is gone, then into a new one
		r.exec("nft", "flush ruleset")
		r.ban(ban.forever())
		r.expect(dropped, slices.Concat(abusers, neighbours))
	}
}

func TestOtherFirewallsCauseNoRepair(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.open(abusers.forever()...)
		r.exec("nft", "add table inet theirs; add chain inet theirs hv_edge; add table ip hv_edge; delete table inet theirs")
		r.exec("iptables", "-t", "raw", "-I", "PREROUTING", "-p", "tcp", "--dport", "25", "-j", "DROP")
		r.exec("ipset", "create", "theirs", "hash:ip")
		r.expectNoRepair()
	})
}

// Shortening the timeout stands in for the weeks that would have to pass.
func TestIpsetRenewsLongBans(t *testing.T) {
	t.Parallel()
	r := newRig(t, Ipset)
	r.open(abusers.lasting(40 * day)...)
	r.exec("ipset", "-exist", "add", "hv_edge_banned_v4", "198.51.100.7", "timeout", "86400")
	r.expectNoRepair()
	if left := time.Until(r.held()[abusers[0]]); left < 24*day {
		t.Errorf("the ban has %v left", left)
	}
}

func TestIpsetWithLegacyIptables(t *testing.T) {
	r := newRig(t, Ipset)
	bin := t.TempDir()
	legacy, err := exec.LookPath("xtables-legacy-multi")
	nettest.SkipOn(t, err)
	for _, name := range []string{"iptables-save", "iptables-restore", "ip6tables-save", "ip6tables-restore"} {
		r.must(os.Symlink(legacy, filepath.Join(bin, name)))
	}
	t.Setenv("PATH", bin)
	t.Setenv("XTABLES_LOCKFILE", filepath.Join(bin, "lock"))
	r.options.Scope = Scope{WholeHost: true, KeepOpen: []uint16{sshPort}}
	r.open(abusers.forever()...)
	r.expect(dropped, abusers)
	r.expect(passed, abusers, udp(sshPort).fragmented())
	r.expectNoRepair()
	r.must(r.fw.Close())
	_, err = r.cleanup()
	r.must(err)
	r.expect(passed, abusers)
}

// faulty is a real backend whose Put fails.
type faulty struct {
	layer.Backend
	err        error
	beforeSync func()
}

func (f *faulty) Put([]Entry) error { return f.err }

func (f *faulty) Sync(state layer.State) error {
	f.beforeSync()
	return f.Backend.Sync(state)
}

// seizeTable replaces our table with one that only a running nft may change,
// until the result is closed.
func (r *rig) seizeTable() io.Closer {
	cmd := exec.Command("nft", "--interactive")
	input, err := cmd.StdinPipe()
	r.must(errors.Join(err, r.host.Start(cmd)))
	r.Cleanup(func() { input.Close(); r.must(cmd.Wait()) })
	r.exec("nft", "delete table inet hv_edge")
	_, err = io.WriteString(input, "add table inet hv_edge { flags owner; }\n")
	r.must(err)
	r.await("nft to own the table", func() bool { return strings.Contains(r.exec("nft", "list ruleset"), "owner") })
	return input
}

func TestFailedWriteIsReportedAndRetried(t *testing.T) {
	t.Parallel()
	r := newRig(t, Nftables, XDP)
	r.open(neighbours.forever()...)
	owner := r.seizeTable()
	err := r.update(abusers.forever(), neighbours)
	if err == nil || !strings.HasPrefix(err.Error(), "nftables: ") {
		t.Errorf("Update: %v", err)
	}
	if s := r.fw.Status(); !s[0].Healthy || s[1].Healthy || !s[1].Active || !strings.Contains(s[1].Detail, "not permitted") {
		t.Errorf("status = %+v", s)
	}
	r.expect(dropped, abusers) // by the other layer

	r.must(owner.Close())
	r.run()
	r.await("the repair", func() bool { return r.status().Healthy })
	if table := r.exec("nft", "list table inet hv_edge"); !strings.Contains(table, "198.51.100.7") || strings.Contains(table, "198.51.100.8") {
		t.Errorf("want the abuser and not the neighbour in\n%s", table)
	}
}

func TestStatusDoesNotWaitForARepair(t *testing.T) {
	t.Parallel()
	r := newRig(t, Nftables)
	r.open()
	var during LayerStatus
	failure := errors.New("write failed")
	r.fw.active[0].backend = &faulty{r.fw.active[0].backend, failure, func() { during = r.status() }}
	r.ban(abusers.forever())
	if during.Healthy || during.Detail != failure.Error() {
		t.Errorf("status during the repair = %+v", during)
	}
	r.expect(dropped, abusers)
}
