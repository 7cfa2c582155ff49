package web

import (
	"context"
	"crypto/tls"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/listener"
)

const (
	acmeProtocol = "acme-tls/1"
	// These come out of the descriptors that connections leave spare.
	acmeWaiting = 128
	// Enough for a hello that was lost once or twice.
	acmeWait     = 3 * time.Second
	longestHello = 8 << 10
)

func asksForChallenge(hello *tls.ClientHelloInfo) bool {
	return slices.Equal(hello.SupportedProtos, []string{acmeProtocol})
}

// challengeConfig returns nil for an ordinary client. A validator that comes too
// late gets the ordinary certificate, because a failed handshake would be an offence.
func (s *Server) challengeConfig(hello *tls.ClientHelloInfo) *tls.Config {
	if !asksForChallenge(hello) {
		return nil
	}
	answer := s.Sites.Challenge(hello.ServerName)
	if answer == nil {
		answer = s.Sites.Current()
	}
	return &tls.Config{
		Certificates: []tls.Certificate{*answer}, NextProtos: []string{acmeProtocol},
		MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true,
	}
}

// acmeGate lets an authority's validators past the guard. Their addresses are not
// published, so while one is due, every hello is read before its sender is judged.
// A validator is answered at once, uncounted. Everyone else goes on to the guard.
//
// At most 128 connections wait, and a new one ends the oldest's wait. A validator's
// hello follows its connection at once, so silent connections cannot shut it out.
type acmeGate struct {
	mu      sync.Mutex
	next    int
	endWait [acmeWaiting]func()
	closed  bool
	tasks   sync.WaitGroup
}

// screenForValidator is [listener.Service.Screen].
func (s *Server) screenForValidator(sock listener.Socket, proceed func(listener.Socket)) bool {
	if !s.Sites.Challenged() {
		return false
	}
	g := &s.acme
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return false
	}
	if endOldest := g.endWait[g.next]; endOldest != nil {
		endOldest()
	}
	wait, cancel := context.WithTimeout(context.Background(), acmeWait)
	over := make(chan struct{})
	g.endWait[g.next], g.next = func() { cancel(); <-over }, (g.next+1)%acmeWaiting
	g.tasks.Go(func() {
		recorder := &helloRecorder{Socket: sock}
		recorder.answerValidator(wait, s)
		cancel()
		close(over)
		if recorder.validator {
			sock.Close()
		} else {
			proceed(listener.WithPrefix(sock, recorder.hello))
		}
	})
	return true
}

// close returns once every waiting connection has been passed on.
func (g *acmeGate) close() {
	g.mu.Lock()
	g.closed = true
	for _, end := range g.endWait {
		if end != nil {
			end()
		}
	}
	g.mu.Unlock()
	g.tasks.Wait()
}

// helloRecorder keeps what it reads, and writes nothing, until the peer proves to be a validator.
type helloRecorder struct {
	listener.Socket
	hello     []byte
	validator bool
}

// answerValidator returns when wait ends, at the latest, and leaves no deadline on the socket.
func (h *helloRecorder) answerValidator(wait context.Context, s *Server) {
	// Deadlines fail only on a closed socket, where reads and writes do too.
	interrupted := make(chan struct{})
	stop := context.AfterFunc(wait, func() {
		_ = h.SetReadDeadline(time.Now())
		close(interrupted)
	})
	// The authority tells us how it went.
	_ = tls.Server(h, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if h.validator = asksForChallenge(hello) && s.Sites.Challenge(hello.ServerName) != nil; !h.validator {
				return nil, errRefused
			}
			return s.challengeConfig(hello), h.SetWriteDeadline(time.Now().Add(acmeWait))
		},
	}).Handshake()
	if !stop() {
		<-interrupted
		_ = h.SetReadDeadline(time.Time{})
	}
}

func (h *helloRecorder) Read(b []byte) (int, error) {
	if len(h.hello) >= longestHello {
		return 0, errRefused
	}
	n, err := h.Socket.Read(b)
	h.hello = append(h.hello, b[:n]...)
	return n, err
}

func (h *helloRecorder) Write(b []byte) (int, error) {
	if !h.validator {
		return 0, errRefused
	}
	return h.Socket.Write(b)
}
