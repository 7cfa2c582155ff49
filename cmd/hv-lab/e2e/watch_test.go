package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

const watchSettings = "[watch]\nports = [2222]\nevery = \"100ms\"\n"

// isOneTooMany expects a new socket to be destroyed, which may happen before the dial returns.
func (s familyRig) isOneTooMany(v *lab.Visitor) {
	s.Helper()
	conn, err := v.Dial(s.Context(), "tcp", netip.AddrPortFrom(v.Target.Addr(), watchedPort).String())
	if errors.Is(err, syscall.ECONNRESET) {
		return
	}
	check(s.T, err)
	defer conn.Close()
	s.isCut(conn)
}

func TestAServerThatOwnsItsPortIsGuarded(t *testing.T) {
	r := install(t, newLab(t), watchSettings+`
[lists]
block = ["198.18.9.0/24", "2001:db8:a9::/48"]
allow = ["198.18.1.9", "2001:db8:a1:9::1"]
[limits]
connections_per_source = 2
connections_per_subnet = 3
[host]
datagrams = 10
syns = 10`)
	r.ownPort()
	check(t, r.Start())
	r.inBothFamilies(func(s familyRig) {
		greedy, neighbour, allowed := s.at(1, 1), s.at(1, 2), s.at(1, 9)
		first, second := s.watched(greedy), s.watched(greedy)
		s.isOneTooMany(greedy)
		kept := []net.Conn{s.watched(neighbour)}
		s.isOneTooMany(neighbour)
		for range 4 {
			kept = append(kept, s.watched(allowed))
		}
		s.survivePoll(append(kept, first, second)...)
		if s.times(greedy, "refused", "address-full on a watched port") != 1 || s.times(neighbour, "refused", "subnet-full on a watched port") != 1 {
			s.Errorf("on record: %+v and %+v", s.why(greedy).Recent, s.why(neighbour).Recent)
		}
		s.unscored(greedy)

		s.do("ban " + greedy.Addr.String())
		s.isCut(first)
		s.isCut(second)
		if !greedy.Dropped(s.Context(), watchedPort) || !s.at(9, 1).Dropped(s.Context(), watchedPort) || greedy.Dropped(s.Context(), watchedPort+1) {
			s.Error("bans and the block list must cover the watched port, and no other")
		}
		s.survivePoll(append(kept, s.watched(neighbour))...)
		if arrived := s.datagramsThrough(s.at(2, 1), 100); arrived == 0 || arrived > 30 {
			s.Errorf("%d of 100 datagrams passed a budget of 10", arrived)
		}
	})
	if destroyed := r.total("destroyed"); destroyed != 8 {
		t.Errorf("%d sockets destroyed, want 8", destroyed)
	}

	forger, err := nettest.NewForger(nettest.End{Namespace: r.lab.World, Name: "eth0"}, nettest.End{Namespace: r.lab.Host, Name: "eth0"})
	check(t, err)
	defer forger.Close()
	r.inEachFamily(func(s familyRig) {
		v, before := s.at(3, 1), r.total("over_budget_syns")
		for port := range uint16(100) {
			check(t, forger.Send(nettest.SYN(netip.AddrPortFrom(v.Addr, 1024+port), netip.AddrPortFrom(v.Target.Addr(), watchedPort))))
		}
		s.until("the SYN budget has dropped most", func() bool { return r.total("over_budget_syns") >= before+70 })
		s.unscored(v)
	})
}

func TestAFollowedIpsetIsInputOnly(t *testing.T) {
	for name, family := range map[string]string{"ipv4": "inet", "ipv6": "inet6"} {
		t.Run(name, func(t *testing.T) {
			const set = "hashiverse_ddos_blacklist"
			s := familyRig{install(t, newLab(t, "ipset"), "backend = \"xdp\"\n"+watchSettings+"follow_ipset = true"), name == "ipv6"}
			ipset := func(args ...string) string {
				output, err := s.lab.Host.Output("ipset", args...)
				check(t, err)
				return output
			}
			s.ownPort()
			check(t, s.Start())
			bad, other := s.at(1, 1), s.at(1, 2)
			conn := s.watched(bad)
			if status := query[control.Status](s.rig, "status"); !status.Healthy {
				t.Errorf("a set that does not exist yet is a problem: %q", status.Problems)
			}

			ipset("create", set, "hash:ip", "family", family, "timeout", "0")
			ipset("add", set, bad.Addr.String(), "timeout", "300")
			s.isCut(conn)
			if bans := query[[]control.Ban](s.rig, "bans"); len(bans) != 1 || bans[0].Origin != "ipset" || bans[0].Prefix.Addr() != bad.Addr || bans[0].Expires == nil {
				t.Errorf("bans: %+v", bans)
			}
			s.eventually("XDP drops it", func() bool { return bad.Dropped(t.Context(), watchedPort) })
			ipset("del", set, bad.Addr.String())
			s.until("the ban is gone", func() bool { return len(query[[]control.Ban](s.rig, "bans")) == 0 })
			s.survivePoll(s.watched(bad))

			ipset("add", set, bad.Addr.String())
			before := ipset("save")
			s.until("the ban is back", func() bool { return s.why(bad).Banned })
			s.do("ban " + other.Addr.String())
			s.refuses("unban --origin ipset", "editing the ipset")
			s.do("allow add " + bad.Addr.String())
			s.survivePoll(s.watched(bad))
			check(t, s.Stop())
			s.do("cleanup")
			if after := ipset("save"); after != before {
				t.Errorf("the set was\n%sand is now\n%s", before, after)
			}
		})
	}
}

func TestASubnetBanSparesAllowedAddresses(t *testing.T) {
	r := started(t, "[limits]\nsubnet_ban_after = 3\n[lists]\nallow = [\"198.18.1.9\", \"2001:db8:a1:9::1\"]")
	r.inBothFamilies(func(s familyRig) {
		bystander := s.at(1, 8)
		for source := 1; source <= 3; source++ {
			s.served(bystander)
			v := s.at(1, source)
			s.bannedFor(v, v.SendGarbage)
		}
		why := s.why(bystander)
		if len(why.Bans) != 1 || why.Bans[0].Prefix != why.Standing.Subnet || !strings.Contains(why.Bans[0].Reason, "3 within") {
			s.Fatalf("why: %+v", why)
		}
		s.eventually("the subnet is dropped", func() bool { return bystander.Dropped(s.Context(), lab.Port) })
		s.served(s.at(1, 9))
		s.served(s.at(2, 8))
		s.do(fmt.Sprint("unban ", why.Standing.Subnet))
		s.served(bystander)
	})
}
