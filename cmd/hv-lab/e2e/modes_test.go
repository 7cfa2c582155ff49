package e2e

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

const unfinishedHeaders = "POST / HTTP/1.1\r\n"

func TestObservingReportsEverythingAndDropsNothing(t *testing.T) {
	r := install(t, newLab(t, "iptables"), public+"backend = \"xdp,nftables,ipset\"\n"+watchSettings+`
[lists]
block = ["198.18.9.0/24", "2001:db8:a9::/48"]
[limits]
connections_per_source = 2
requests = 4
request_slack = 0
header_timeout = "1s"
[host]
datagrams = 10`)
	r.ownPort()
	check(t, r.Start("--observe"))
	r.inBothFamilies(func(s familyRig) {
		manual, listed, noisy, eager, greedy, slow := s.at(1, 1), s.at(9, 1), s.at(1, 2), s.at(1, 3), s.at(1, 4), s.at(1, 5)
		s.do("ban " + manual.Addr.String())
		s.bannedFor(noisy, noisy.SendGarbage)
		for _, v := range []*lab.Visitor{manual, listed, noisy, eager, eager, eager, eager, eager} {
			s.served(v)
		}
		if arrived := s.datagramsThrough(s.at(2, 1), 100); arrived != 100 {
			s.Errorf("%d of 100 datagrams arrived", arrived)
		}
		sockets := []net.Conn{s.watched(greedy), s.watched(greedy), s.watched(greedy), s.watched(manual)}
		sessions := []net.Conn{s.session(greedy, ""), s.session(greedy, ""), s.session(greedy, ""), s.session(slow, unfinishedHeaders)}
		s.eventually("the timeout is on record", func() bool { return s.times(slow, "scored", headersTimeOut) > 0 })
		// Once a later connection has timed out, the first has been silent for two timeouts.
		later := s.at(1, 6)
		s.session(later, unfinishedHeaders)
		s.eventually("a later timeout is on record", func() bool { return s.times(later, "scored", headersTimeOut) > 0 })
		s.stillOpen(sessions...)
		s.survivePoll(sockets...)
		if scored := s.times(slow, "scored", "request headers timed out"); scored != 1 {
			s.Errorf("one silent connection was scored %d times", scored)
		}
		for what, v := range map[string]*lab.Visitor{
			"banned": manual, "blacklisted": listed, "request-rate": eager, "address-full": greedy, "address-full on a watched port": greedy,
		} {
			if s.times(v, "refused", what) == 0 {
				s.Errorf("%q is not on record: %+v", what, s.why(v).Recent)
			}
		}
	})
	status := query[control.Status](r, "status")
	if c := status.Counters; len(status.EnforcedBy) > 0 || c["dropped_packets"].Total+c["destroyed"].Total > 0 || c["would_drop"].Total == 0 {
		t.Errorf("status: %+v", status)
	}

	var held []net.Conn
	r.inEachFamily(func(s familyRig) { held = append(held, s.watched(s.at(1, 1)), s.session(s.at(1, 1), "")) })
	if said := r.do("mode normal"); !strings.Contains(said, "2 automatic bans") {
		t.Errorf("said %q", said)
	}
	for _, conn := range held {
		familyRig{rig: r}.isCut(conn)
	}
	r.inBothFamilies(func(s familyRig) { s.dropped(s.at(1, 2)) })
	r.do("mode observe")
	r.inBothFamilies(func(s familyRig) { s.served(s.at(1, 2)); s.served(s.at(9, 1)) })
}

func TestAttackModeTightensStrangersOnlyAndEnds(t *testing.T) {
	r := started(t, "[limits]\nconnections_per_source = 8")
	r.inBothFamilies(func(s familyRig) {
		for range 3 {
			s.served(s.at(1, 1))
		}
	})
	holdThree := func(s familyRig, v *lab.Visitor) {
		s.answers(wholeRequest, s.session(v, ""), s.session(v, ""), s.session(v, ""))
	}
	r.do("mode attack --for 1h")
	r.inBothFamilies(func(s familyRig) {
		holdThree(s, s.at(1, 1))
		stranger := s.at(1, 2)
		s.session(stranger, "")
		s.session(stranger, "")
		if stranger.Ping(s.Context()) == nil || s.times(stranger, "refused", "address-full") == 0 {
			s.Errorf("a stranger got a third connection: %+v", s.why(stranger))
		}
	})
	if mode := query[control.Mode](r, "mode attack --for 1s"); mode.Name != "attack" || mode.Until == nil || mode.Then != "normal" {
		t.Errorf("mode: %+v", mode)
	}
	familyRig{rig: r}.until("the mode has ended", func() bool { return query[control.Mode](r, "mode").Name == "normal" })
	r.inBothFamilies(func(s familyRig) { holdThree(s, s.at(1, 2)) })
}

// The minute is shortened here. A hard ban would still last five. The junk must not count as a flood of connections, however fast it comes.
func TestFiftyClientsBehindANoisyAddressLoseOnlyASoftBan(t *testing.T) {
	r := started(t, "[limits]\nsoft_ban = \"2s\"\nscore_drain = 0\nconnections_per_source = 512\nattempts_per_source = 10000")
	r.inBothFamilies(func(s familyRig) {
		shared := s.at(1, 1)
		fiftyAreServed := func() {
			var clients sync.WaitGroup
			failures := make([]error, 50)
			for i := range failures {
				clients.Go(func() { failures[i] = shared.Ping(s.Context()) })
			}
			clients.Wait()
			check(s.T, errors.Join(failures...))
		}
		for round := range 2 {
			fiftyAreServed()
			// On a busy machine, so short a ban can begin and end between two looks at it.
			junk, bans := 0, func() int { return s.times(shared, "banned", "garbage instead of TLS") }
			for ; junk < 100 && !s.why(shared).Banned && bans() == round; junk++ {
				conn := s.open(shared, lab.Port)
				_, _ = io.WriteString(conn, "junk, and no TLS")
				s.isCut(conn)
			}
			if junk < 30 {
				s.Errorf("banned after %d offences, which its good requests outweigh", junk)
			}
			if banned := bans(); banned != round+1 {
				s.Fatalf("banned %d times in %d rounds", banned, round+1)
			}
			s.until("the soft ban has ended", func() bool { return !s.why(shared).Banned })
		}
		fiftyAreServed()
		if past := s.why(shared).PastBans; len(past) > 0 {
			s.Errorf("the address has climbed the ladder: %+v", past)
		}
	})
}
