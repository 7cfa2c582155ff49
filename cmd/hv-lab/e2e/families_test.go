package e2e

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

const wholeRequest = "OPTIONS / HTTP/1.1\r\nHost: lab\r\n\r\n"

// watchedPort belongs to a server that is not ours.
const watchedPort = 2222

// familyRig is a rig as one address family sees it.
type familyRig struct {
	*rig
	ipv6 bool
}

// inBothFamilies runs the same steps in IPv4 and IPv6 at once, against one daemon.
func (r *rig) inBothFamilies(steps func(s familyRig)) {
	var running sync.WaitGroup
	for _, name := range []string{"ipv4", "ipv6"} {
		running.Go(func() {
			r.T.Run(name, func(t *testing.T) { steps(familyRig{&rig{t, r.Appliance, r.lab}, name == "ipv6"}) })
		})
	}
	if running.Wait(); r.Failed() {
		r.FailNow()
	}
}

// inEachFamily is for steps that must take turns, or that share state between calls.
func (r *rig) inEachFamily(steps func(s familyRig)) {
	steps(familyRig{r, false})
	steps(familyRig{r, true})
}

// addr names a source by its subnet and its place in it.
func (s familyRig) addr(subnet, source int) netip.Addr {
	if s.ipv6 {
		return netip.MustParseAddr(fmt.Sprintf("2001:db8:a%d:%d::1", subnet, source))
	}
	return netip.AddrFrom4([4]byte{198, 18, byte(subnet), byte(source)})
}

// at returns a visitor on the clean link. It may be asked for again.
func (s familyRig) at(subnet, source int) *lab.Visitor {
	s.Helper()
	v, err := s.lab.Visitor(s.addr(subnet, source))
	if !errors.Is(err, os.ErrExist) {
		check(s.T, err)
	}
	return v
}

func (s familyRig) in(region *lab.Region, subnet, source int) *lab.Visitor {
	s.Helper()
	v, err := region.Visitor(s.addr(subnet, source))
	check(s.T, err)
	return v
}

func (s familyRig) why(v *lab.Visitor) control.Why {
	s.Helper()
	return query[control.Why](s.rig, "why "+v.Addr.String())
}

// times counts the events of one kind and detail on a source's record.
func (s familyRig) times(v *lab.Visitor, kind, what string) int {
	s.Helper()
	recent := s.why(v).Recent
	if i := slices.IndexFunc(recent, func(e control.Event) bool { return e.Kind == kind && e.What == what }); i >= 0 {
		return recent[i].Count
	}
	return 0
}

// until is eventually for conditions that start a process each time they are checked.
func (s familyRig) until(what string, holds func() bool) {
	s.Helper()
	s.eventually(what, func() bool {
		if holds() {
			return true
		}
		time.Sleep(200 * time.Millisecond)
		return false
	})
}

func (s familyRig) unscored(v *lab.Visitor) {
	s.Helper()
	why := s.why(v)
	if why.Banned || slices.ContainsFunc(why.Recent, func(e control.Event) bool { return e.Kind == "scored" || e.Kind == "banned" }) {
		s.Errorf("%v was scored or banned: %+v", v.Addr, why)
	}
}

// misbehave runs an abuse until the returned function is called, or the test ends.
func (s familyRig) misbehave(abuse func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() { abuse(ctx) })
	stop = func() { cancel(); running.Wait() }
	s.Cleanup(stop)
	return stop
}

// bannedFor abuses until the source is banned.
func (s familyRig) bannedFor(v *lab.Visitor, abuse func(context.Context)) {
	s.Helper()
	defer s.misbehave(abuse)()
	s.until(v.Addr.String()+" is banned", func() bool { return s.why(v).Banned })
}

func (s familyRig) open(v *lab.Visitor, port uint16) net.Conn {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), 20*time.Second)
	defer cancel()
	conn, err := v.Dial(ctx, "tcp", netip.AddrPortFrom(v.Target.Addr(), port).String())
	check(s.T, err)
	s.Cleanup(func() { conn.Close() })
	return conn
}

func tlsOver(conn net.Conn) *tls.Conn { return tls.Client(conn, &tls.Config{InsecureSkipVerify: true}) }

// session sends the start of a request, if any, over TLS.
func (s familyRig) session(v *lab.Visitor, start string) net.Conn {
	s.Helper()
	session := tlsOver(s.open(v, lab.Port))
	check(s.T, session.HandshakeContext(s.Context()))
	_, err := io.WriteString(session, start)
	check(s.T, err)
	return session
}

// endsWithin reports whether the host closes or resets the connection in that time.
func endsWithin(conn net.Conn, wait time.Duration) bool {
	_ = conn.SetReadDeadline(time.Now().Add(wait))
	defer func() { _ = conn.SetReadDeadline(time.Time{}) }()
	_, err := io.Copy(io.Discard, conn)
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

func (s familyRig) isCut(conn net.Conn) {
	s.Helper()
	if !endsWithin(conn, 20*time.Second) {
		s.Fatalf("the connection of %v lives on", conn.LocalAddr())
	}
}

// stillOpen expects no connection to have ended.
func (s familyRig) stillOpen(conns ...net.Conn) {
	s.Helper()
	for _, conn := range conns {
		if endsWithin(conn, 5*time.Millisecond) {
			s.Fatalf("the connection of %v was ended", conn.LocalAddr())
		}
	}
}

// markers counts the marker sockets of survivePoll, so that each is from a subnet of its own.
var markers atomic.Int32

// survivePoll expects watched sockets to outlive a whole poll. The poll that sees a
// first marker socket sees them too, and has ended when a second marker is seen.
func (s familyRig) survivePoll(conns ...net.Conn) {
	s.Helper()
	for range 2 {
		s.watched(s.at(100+int(markers.Add(1))%100, 1)).Close()
	}
	s.stillOpen(conns...)
}

// answers sends the rest of a request on each connection, and expects a response.
func (s familyRig) answers(rest string, conns ...net.Conn) {
	s.Helper()
	for _, conn := range conns {
		_, err := io.WriteString(conn, rest)
		check(s.T, err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		check(s.T, err)
		response.Body.Close()
	}
}

// holds waits until the daemon lists exactly that many connections of a source.
func (s familyRig) holds(v *lab.Visitor, count int) {
	s.Helper()
	s.eventually(fmt.Sprintf("%v holds %d connections", v.Addr, count), func() bool { return len(s.why(v).Connections) == count })
}

// ownPort starts a server on watchedPort that holds whatever connects to it.
func (r *rig) ownPort() {
	listener, err := listenOnWatchedPort(r.lab)
	check(r.T, err)
	r.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(io.Discard, conn)
			}()
		}
	}()
}

func listenOnWatchedPort(l *lab.Lab) (listener *net.TCPListener, err error) {
	err = l.Host.Do(func() (err error) {
		listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: watchedPort})
		return err
	})
	return listener, err
}

// watched opens a connection to that server, and waits until the daemon has counted it.
func (s familyRig) watched(v *lab.Visitor) net.Conn {
	s.Helper()
	conn := s.open(v, watchedPort)
	s.eventually("the socket is seen", func() bool {
		return slices.ContainsFunc(s.why(v).Connections, func(c control.Conn) bool { return c.Remote.String() == conn.LocalAddr().String() })
	})
	return conn
}

// datagramsThrough sends a burst to watchedPort, and counts those that arrive.
func (s familyRig) datagramsThrough(v *lab.Visitor, burst int) (arrived int) {
	s.Helper()
	target := netip.AddrPortFrom(v.Target.Addr(), watchedPort)
	var server *net.UDPConn
	check(s.T, s.lab.Host.Do(func() (err error) {
		server, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(target))
		return err
	}))
	defer server.Close()
	sender, err := v.Dial(s.Context(), "udp", target.String())
	check(s.T, err)
	defer sender.Close()
	for range burst {
		_, err := sender.Write([]byte{0})
		check(s.T, err)
	}
	for ; ; arrived++ {
		check(s.T, server.SetReadDeadline(time.Now().Add(300*time.Millisecond)))
		if _, err := server.Read(make([]byte, 1)); err != nil {
			return arrived
		}
	}
}

func (r *rig) total(counter string) uint64 {
	r.Helper()
	return query[control.Status](r, "status").Counters[counter].Total
}
