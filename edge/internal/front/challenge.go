package front

import (
	"crypto/tls"
	"net"
	"slices"
	"time"
)

const (
	acmeProtocol = "acme-tls/1"
	// Room for every vantage point of an authority, several times over.
	validatorsAtOnce = 256
	validatorTimeout = 3 * time.Second
)

// Certificates is where the server gets what it presents.
type Certificates interface {
	// Current is for ordinary clients.
	Current() *tls.Certificate
	// Challenged reports whether an authority is about to validate us.
	Challenged() bool
	// Challenge answers a TLS-ALPN-01 hello.
	Challenge(*tls.ClientHelloInfo) (*tls.Certificate, error)
}

func (s *Server) challengeConfig(hello *tls.ClientHelloInfo) *tls.Config {
	if !slices.Equal(hello.SupportedProtos, []string{acmeProtocol}) || !s.Certificates.Challenged() {
		return nil
	}
	return &tls.Config{GetCertificate: s.Certificates.Challenge, NextProtos: []string{acmeProtocol}, MinVersion: tls.VersionTLS12}
}

// turnAway resets a refused connection. Authorities do not publish their
// addresses, so while one is due, a refused client may still ask for the challenge, and nothing else.
func (s *Server) turnAway(sock primed) {
	if !s.Certificates.Challenged() || !s.validators.TryAcquire(1) {
		reset(sock.TCPConn)
		return
	}
	s.tasks.Go(func() {
		defer s.validators.Release(1)
		session := tls.Server(&sock, &tls.Config{
			GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				if config := s.challengeConfig(hello); config != nil {
					return config, nil
				}
				return nil, errRefused
			},
		})
		if session.SetDeadline(time.Now().Add(validatorTimeout)) != nil || session.Handshake() != nil {
			reset(sock.TCPConn)
			return
		}
		session.Close()
	})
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
