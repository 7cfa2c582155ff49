package front

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	acmeProtocol = "acme-tls/1"
	// The seats come out of the descriptors that connections leave spare.
	lobbySeats = 128
	// Enough for a hello that was lost once or twice.
	lobbyWait    = 3 * time.Second
	longestHello = 8 << 10
)

// Certificates is where the server gets what it presents.
type Certificates interface {
	// Current is for ordinary clients.
	Current() *tls.Certificate
	// Challenged reports whether an authority is about to validate us.
	Challenged() bool
	// Challenge returns the answer to a validator that asks for serverName, or nil.
	Challenge(serverName string) *tls.Certificate
}

func asksForChallenge(hello *tls.ClientHelloInfo) bool {
	return slices.Equal(hello.SupportedProtos, []string{acmeProtocol})
}

// challengeConfig returns nil for an ordinary client. A validator that comes too
// late gets the ordinary certificate, because a failed handshake would be an offence.
func (s *Server) challengeConfig(hello *tls.ClientHelloInfo) *tls.Config {
	if !asksForChallenge(hello) {
		return nil
	}
	answer := s.Certificates.Challenge(hello.ServerName)
	if answer == nil {
		answer = s.Certificates.Current()
	}
	return &tls.Config{
		Certificates: []tls.Certificate{*answer}, NextProtos: []string{acmeProtocol},
		MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true,
	}
}

// lobby lets an authority's validators past the guard. Their addresses are not
// published, so while one is due, every hello is read before its sender is judged.
// A validator is answered there and then, uncounted. Everyone else goes on to the guard.
//
// Seats are taken in turn, and a newcomer moves the occupant on. A validator's
// hello follows its connection at once, so silent connections cannot shut it out.
type lobby struct {
	mu    sync.Mutex
	next  int
	seats [lobbySeats]func()
}

// screen takes charge of the connection, and reports true, if a validator is due.
// It calls proceed later, unless this is one.
func (l *lobby) screen(s *Server, sock primed, proceed func(primed)) bool {
	if !s.Certificates.Challenged() {
		return false
	}
	stay, moveOn := context.WithTimeout(context.Background(), lobbyWait)
	left := make(chan struct{})
	l.sit(func() { moveOn(); <-left })
	s.tasks.Go(func() {
		heard := &overheard{primed: sock}
		heard.answerValidator(stay, s)
		moveOn()
		close(left)
		if heard.validator {
			sock.Close()
			return
		}
		proceed(primed{sock.TCPConn, append(heard.hello, heard.early...)})
	})
	return true
}

func (l *lobby) sit(vacate func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if occupant := l.seats[l.next]; occupant != nil {
		occupant()
	}
	l.seats[l.next], l.next = vacate, (l.next+1)%lobbySeats
}

// divert screens a connection that has just been accepted.
func (l *lobby) divert(s *Server, tcp *net.TCPConn, peer netip.AddrPort) bool {
	return s.Certificates.Challenged() && l.screen(s, primed{TCPConn: tcp}, func(sock primed) {
		c, now := s.newConn(), time.Now()
		s.makeRoom(now, peer.Addr())
		if !c.admitted(now, s.Guard.Admit(now, peer.Addr(), &c.slot)) {
			reset(tcp)
			return
		}
		admitted := c.openSocket(now, &socket{primed: sock, proxied: s.Guard.Trusts(now, peer.Addr())}, peer)
		if s.stopping.Load() {
			c.end(s.Guard.Undo, true)
			return
		}
		admitted.handshake()
	})
}

// overheard keeps what it reads, and writes nothing, until the peer proves to be a validator.
type overheard struct {
	primed
	hello     []byte
	validator bool
}

// answerValidator returns when stay ends, at the latest, and leaves no deadline on the socket.
func (o *overheard) answerValidator(stay context.Context, s *Server) {
	// Deadlines fail only on a closed socket, where reads and writes do too.
	interrupted := make(chan struct{})
	stop := context.AfterFunc(stay, func() {
		_ = o.SetReadDeadline(time.Now())
		close(interrupted)
	})
	// The authority tells us how it went.
	_ = tls.Server(o, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if o.validator = asksForChallenge(hello) && s.Certificates.Challenge(hello.ServerName) != nil; !o.validator {
				return nil, errRefused
			}
			return s.challengeConfig(hello), o.SetWriteDeadline(time.Now().Add(lobbyWait))
		},
	}).Handshake()
	if !stop() {
		<-interrupted
		_ = o.SetReadDeadline(time.Time{})
	}
}

func (o *overheard) Read(b []byte) (int, error) {
	if len(o.hello) >= longestHello {
		return 0, errRefused
	}
	n, err := o.primed.Read(b)
	o.hello = append(o.hello, b[:n]...)
	return n, err
}

func (o *overheard) Write(b []byte) (int, error) {
	if !o.validator {
		return 0, errRefused
	}
	return o.primed.Write(b)
}

// primed is a connection of which some bytes have already been read.
type primed struct {
	*net.TCPConn
	early []byte
}

func (p *primed) Read(b []byte) (int, error) {
	if len(p.early) == 0 {
		return p.TCPConn.Read(b)
	}
	n := copy(b, p.early)
	p.early = p.early[n:]
	return n, nil
}
