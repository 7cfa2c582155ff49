package e2e

import (
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

const (
	oneWay         = 150 * time.Millisecond
	headersTimeOut = "request headers timed out"
)

var nearby = nettest.Impairment{Delay: 50 * time.Millisecond}

func (r *rig) region(number uint8, impairment nettest.Impairment) *lab.Region {
	r.Helper()
	region, err := r.lab.Region(number, impairment)
	check(r.T, err)
	return region
}

// ownRegion gives each family a link that it can spoil without touching the other's.
func (r *rig) ownRegion(number uint8, impairment nettest.Impairment) map[bool]*lab.Region {
	return map[bool]*lab.Region{false: r.region(number, impairment), true: r.region(number+1, impairment)}
}

// holder sits on everything that it sends.
type holder struct{ net.Conn }

func (h holder) Write(p []byte) (int, error) {
	time.Sleep(600 * time.Millisecond)
	return h.Conn.Write(p)
}

// judged connects until conns gives the verdict, since a busy machine spoils
// samples, and checks that why cites the same.
func (s familyRig) judged(v *lab.Visitor, verdict string, connect func() net.Conn) (row control.Conn) {
	s.Helper()
	s.eventually(v.Addr.String()+" is "+verdict, func() bool {
		conn := connect()
		defer conn.Close()
		time.Sleep(2 * oneWay)
		rows := query[[]control.Conn](s.rig, "conns --sort app --verdict "+verdict+" --within "+v.Addr.String())
		i := slices.IndexFunc(rows, func(c control.Conn) bool { return c.Remote.String() == conn.LocalAddr().String() })
		if i < 0 {
			return false
		}
		row = rows[i]
		said := s.do("why " + v.Addr.String())
		return slices.ContainsFunc(strings.Split(said, "\n"), func(line string) bool {
			return strings.HasPrefix(line, row.Remote.String()) && strings.HasSuffix(strings.TrimSpace(line), verdict)
		})
	})
	return row
}

// loseOne makes the link drop a segment of conn's, and deliver the one after it.
func (s familyRig) loseOne(region *lab.Region, conn net.Conn) net.Conn {
	delay := nearby.Delay
	time.Sleep(3 * delay)
	for _, loss := range []float64{1, 0} {
		region.Link.Set(nettest.Impairment{Delay: delay, Loss: loss})
		_, err := io.WriteString(conn, "X-Drip: .\r\n")
		check(s.T, err)
		time.Sleep(delay)
	}
	return conn
}

func TestEachVerdictComesOutRightOnARealLink(t *testing.T) {
	r := install(t, newLab(t), public+watchSettings)
	distant, flaky := r.region(1, nettest.Impairment{Delay: oneWay}), r.ownRegion(2, nearby)
	r.ownPort()
	check(t, r.Start())
	r.inBothFamilies(func(s familyRig) {
		near, slow, far, lossy := s.at(1, 1), s.at(1, 2), s.in(distant, 2, 1), s.in(flaky[s.ipv6], 3, 1)
		if c := s.judged(near, "clean", func() net.Conn { return s.session(near, "") }); *c.KernelRTT >= 100 || c.AppRTT == nil {
			s.Errorf("clean: %+v", c)
		}
		if c := s.judged(far, "far", func() net.Conn { return s.session(far, "") }); *c.KernelRTT < 300 || *c.AppRTT < 300 {
			s.Errorf("far: kernel %v ms, app %v ms", *c.KernelRTT, *c.AppRTT)
		}
		if c := s.judged(slow, "holding", func() net.Conn {
			session := tlsOver(holder{s.open(slow, lab.Port)})
			check(s.T, session.Handshake())
			return session.NetConn()
		}); *c.KernelRTT >= 100 || *c.AppRTT < 500 {
			s.Errorf("holding: kernel %v ms, app %v ms", *c.KernelRTT, *c.AppRTT)
		}
		s.judged(lossy, "lossy", func() net.Conn { return s.loseOne(flaky[s.ipv6], s.session(lossy, unfinishedHeaders)) })
		if c := s.judged(near, "unknown", func() net.Conn { return s.open(near, lab.Port) }); c.State != "handshake" || c.AppRTT != nil {
			s.Errorf("unknown: %+v", c)
		}

		if c := s.judged(far, "unknown", func() net.Conn { return s.watched(far) }); c.State != "watched" || *c.KernelRTT < 300 || c.AppRTT != nil {
			s.Errorf("watched: %+v", c)
		}
		s.judged(lossy, "lossy", func() net.Conn { return s.loseOne(flaky[s.ipv6], s.watched(lossy)) })
	})
}

func TestATimeoutOnALossyOrDeadPathIsWaived(t *testing.T) {
	// Lenient limits would wait for a minute first.
	r := install(t, newLab(t), public+"[limits]\nlenient = false")
	flaky, tunnels := r.ownRegion(1, nearby), r.ownRegion(3, nettest.Impairment{})
	check(t, r.Start())
	r.inBothFamilies(func(s familyRig) {
		region := tunnels[s.ipv6]
		lossy, tunnelled := s.in(flaky[s.ipv6], 1, 1), s.in(region, 1, 2)
		for range 3 {
			s.session(tunnelled, unfinishedHeaders)
		}
		s.eventually("the requests have begun", func() bool {
			return !slices.ContainsFunc(s.why(tunnelled).Connections, func(c control.Conn) bool { return c.State != "headers" })
		})
		region.Link.Set(nettest.Impairment{Loss: 1})
		for range 3 {
			// A busy machine can miss the moment, and then nothing is lost.
			conn := s.session(lossy, unfinishedHeaders)
			s.until("the daemon has seen the loss", func() bool {
				s.loseOne(flaky[s.ipv6], conn)
				return !slices.ContainsFunc(s.why(lossy).Connections, func(c control.Conn) bool { return c.Verdict != "lossy" })
			})
		}
		s.until("the dead path's timeouts are waived", func() bool { return s.times(tunnelled, "waived", headersTimeOut+" on a dead path") == 3 })
		// A lossy path that happens to lose the last probe passes for a dead one.
		s.until("the lossy path's are too", func() bool {
			return s.times(lossy, "waived", headersTimeOut+" on a lossy path")+s.times(lossy, "waived", headersTimeOut+" on a dead path") == 3
		})
		region.Link.Set(nettest.Impairment{})
		for _, v := range []*lab.Visitor{lossy, tunnelled} {
			s.unscored(v)
			if limit := s.why(v).Standing.Connections.Limit; limit < 61 || limit > 63 {
				s.Errorf("after three waivers %v may hold %d connections, want a few less than 64", v.Addr, limit)
			}
			s.served(v)
		}
	})
}

func TestOf200ClientsOnABadLinkNoneIsBannedWhileEveryLorisIs(t *testing.T) {
	const honest, calls, lorises = 200, 3, 10
	// A quarter of the default, which makes it harder for the honest.
	r := install(t, newLab(t), public+"[limits]\nheader_timeout = \"2s\"")
	bad, distant := r.region(1, nettest.Impairment{Delay: oneWay, Loss: 0.05, Seed: 1}), r.region(2, nettest.Impairment{Delay: oneWay})
	clients := map[bool][]*lab.Visitor{}
	r.inEachFamily(func(s familyRig) {
		for source := range honest {
			clients[s.ipv6] = append(clients[s.ipv6], s.in(bad, 10+source%4, 1+source))
		}
	})
	check(t, r.Start())
	r.inBothFamilies(func(s familyRig) {
		for source := 1; source <= lorises/2; source++ {
			s.misbehave(s.at(2, source).SlowLoris)
			s.misbehave(s.in(distant, 2, 100+source).SlowLoris)
		}
		var calling sync.WaitGroup
		var answered atomic.Int32
		// On a busy machine the crowd slows down, instead of starving the link's relay.
		inFlight := make(chan struct{}, 90)
		for _, v := range clients[s.ipv6] {
			// A client's calls overlap, so that their offences would add up before they drain.
			for range calls {
				inFlight <- struct{}{}
				calling.Go(func() {
					defer func() { <-inFlight }()
					if err := v.Ping(s.Context()); err != nil {
						s.T.Log(err)
					} else {
						answered.Add(1)
					}
				})
			}
		}
		calling.Wait()
		if s.Logf("%d of %d calls answered", answered.Load(), honest*calls); answered.Load() < honest*calls*9/10 {
			s.Error("too few")
		}
		theirs := "bans --within " + s.why(s.at(2, 1)).Standing.Subnet.String()
		s.until("every loris is banned", func() bool { return len(query[[]control.Ban](s.rig, theirs)) == lorises })
	})
	if bans := query[[]control.Ban](r, "bans"); len(bans) != 2*lorises {
		t.Errorf("honest clients are banned: %+v", bans)
	}
	t.Logf("%d timeouts waived, %d offences", r.total("waived"), r.total("offences"))
}
