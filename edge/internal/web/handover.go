package web

import (
	"crypto/rand"

	"github.com/quic-go/quic-go"

	"github.com/hv-edge/hv-edge/edge/internal/listener"
)

// HandOver leaves new connections to another server on the same sockets. Each open one is asked
// to move at its next request, since a client that is told sooner may already be sending.
func (s *Server) HandOver() {
	s.handedOver.Store(true)
	for _, port := range s.Ports {
		port.TCP.Close()
	}
}

// Busy reports whether any connection is open or on its way.
func (s *Server) Busy() bool {
	s.handshakes.mu.Lock()
	defer s.handshakes.mu.Unlock()
	return s.Len()+s.handshakes.proven+s.handshakes.unproven > 0
}

// RepeatFlows tells OnFlow again of every proven flow.
func (s *Server) RepeatFlows() {
	s.flowsMu.Lock()
	defer s.flowsMu.Unlock()
	for _, flow := range s.Datagrams.Flows() {
		s.OnFlow(flow, true)
	}
}

// laneIDs makes connection ids by which the kernel finds this server's socket.
type laneIDs byte

func (laneIDs) ConnectionIDLen() int { return listener.IDLength }

func (lane laneIDs) GenerateConnectionID() (quic.ConnectionID, error) {
	id := [listener.IDLength]byte{byte(lane)}
	_, err := rand.Read(id[1:])
	return quic.ConnectionIDFromBytes(id[:]), err
}
