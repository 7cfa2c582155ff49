package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

func TestCommandsTakeEffectInEachLayerBeforeTheyReturn(t *testing.T) {
	for layer, programs := range map[string][]string{"xdp": nil, "nftables": nil, "ipset": {"iptables", "ip6tables"}} {
		for family, addrs := range families {
			t.Run(layer+"/"+family, func(t *testing.T) {
				r := started(t, fmt.Sprintf("backend = %q", layer), programs...)
				bad, good := r.visitor(addrs.bad), r.visitor(addrs.good)
				open, err := bad.ConnectTLS(t.Context())
				check(t, err)
				defer open.Close()

				if said := r.do("ban " + addrs.bad); !strings.Contains(said, "enforced by "+layer) {
					t.Errorf("ban said %q", said)
				}
				r.dropped(bad)
				r.served(good)
				check(t, open.SetReadDeadline(time.Now().Add(10*time.Second)))
				if _, err := io.ReadAll(open); !errors.Is(err, syscall.ECONNRESET) {
					t.Errorf("the open connection saw %v, want a reset", err)
				}
				if bad.Dropped(t.Context(), 8080) {
					t.Error("the ban covers a port that is not guarded")
				}

				r.do("allow add " + addrs.bad)
				r.served(bad)
				r.do("allow remove " + addrs.bad)
				r.dropped(bad)
				r.do("unban " + addrs.bad)
				r.served(bad)
			})
		}
	}
}

func (r *rig) getBanned(v *lab.Visitor) control.Ban {
	r.Helper()
	ctx, stop := context.WithCancel(r.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		// After a pause of the whole machine, attempts go uncounted for longer than one flood may last.
		for floods := 0; floods < 10 && ctx.Err() == nil; floods++ {
			v.Flood(ctx)
		}
	}()
	defer func() { stop(); <-done }()
	var why control.Why
	r.eventually("the flood is banned", func() bool {
		why = query[control.Why](r, "why "+v.Addr.String())
		return why.Banned
	})
	return why.Bans[0]
}

func TestBansAndLadderSurviveKill9(t *testing.T) {
	r := started(t, "[limits]\nladder = [\"5s\", \"1h\"]")
	manual, repeat, spared := r.visitor("198.51.100.1"), r.visitor("2001:db8:7::1"), r.visitor("203.0.113.9")
	r.getBanned(repeat)
	r.do("allow add 203.0.113.9")
	r.do("ban 198.51.100.1 203.0.113.0/24 --for forever --reason kept")
	before := query[[]control.Ban](r, "bans --origin manual")
	r.Kill()

	r.refuses("status", "no hv-edge is running")
	r.dropped(manual)
	// Without the kernel's copy, only the store can bring the bans back.
	r.do("cleanup")
	if manual.Dropped(t.Context(), lab.Port) {
		t.Fatal("still dropped after cleanup")
	}
	check(t, r.Start())
	r.dropped(manual)
	r.served(spared)
	same := func(a, b control.Ban) bool { b.Effect = a.Effect; return a == b }
	if after := query[[]control.Ban](r, "bans --origin manual"); len(after) != 2 || !slices.EqualFunc(before, after, same) {
		t.Errorf("before: %+v\nafter: %+v", before, after)
	}
	r.eventually("the first ban ends", func() bool { return !query[control.Why](r, "why 2001:db8:7::1").Banned })
	if second := r.getBanned(repeat); second.Count != 2 || second.Expires.Sub(second.Since) != time.Hour {
		t.Errorf("second ban: %+v", second)
	}
	r.do("unban 2001:db8:7::1")
	if third := r.getBanned(repeat); third.Count != 1 {
		t.Errorf("unban left the ladder standing: %+v", third)
	}
}

func TestHostScopeLocksNoOneOut(t *testing.T) {
	r := started(t, "scope = \"host\"\nkeep_open = [2222]")
	r.refuses("ban "+lab.Gateway4.String(), "gateway")
	r.refuses("ban "+lab.Host6.String(), "address of this host")
	r.do("ban 0.0.0.0/0 ::/0 --force")
	for _, addrs := range families {
		v := r.visitor(addrs.bad)
		if !v.Dropped(t.Context(), 8080) || v.Dropped(t.Context(), 2222) {
			t.Errorf("%v: want every port dropped but 2222", v.Addr)
		}
	}
	r.served(r.visitor(lab.Gateway4.String()))
	r.served(r.visitor(lab.Gateway6.String()))
	r.do("client ping")
}

func TestListFileIsFollowedIntoTheKernel(t *testing.T) {
	r := install(t, newLab(t), public+"[lists]\nblock_file = \"block.txt\"")
	write := func(text string) { check(t, os.WriteFile(filepath.Join(r.Dir, "block.txt"), []byte(text), 0o644)) }
	first, second := r.visitor("198.51.100.1"), r.visitor("203.0.113.1")
	write("198.51.100.0/24 # scanners\n")
	check(t, r.Start())
	r.dropped(first)

	write("203.0.113.0/24\nnot an address\n")
	r.eventually("status reports the bad line", func() bool {
		return strings.Contains(strings.Join(query[control.Status](r, "status").Problems, ""), "line 2")
	})
	r.dropped(first)
	r.served(second)

	write("203.0.113.0/24\n")
	r.eventually("the new list is in the kernel", func() bool { return second.Dropped(t.Context(), lab.Port) })
	r.served(first)
	if status := query[control.Status](r, "status"); !status.Healthy {
		t.Errorf("still unhealthy: %q", status.Problems)
	}
}

func TestFlushedRulesetIsRepaired(t *testing.T) {
	r := started(t, `backend = "nftables"`, "nft")
	bad := r.visitor("198.51.100.66")
	r.do("ban 198.51.100.66")
	_, err := r.lab.Host.Output("nft", "flush", "ruleset")
	check(t, err)
	r.eventually("the ban is back", func() bool { return bad.Dropped(t.Context(), lab.Port) })
	r.eventually("status counts the repair", func() bool { return query[control.Status](r, "status").Layers[1].Repairs > 0 })
}
