package services

import (
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/detect"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
)

// Service is a server that keeps its own ports.
type Service struct {
	// Name has up to 32 letters, digits, dots, dashes and underscores.
	Name  string
	Ports []uint16
	// Limits and Networks take the place of the edge's own.
	Limits   limits.Limits
	Networks map[netip.Prefix]limits.Limits

	// Detector is sshd, postfix, dovecot or access-log. Each of the Patterns finds further failures. Both are optional.
	Detector string
	Patterns []string
	// Log is a file, or a pattern for several. Empty is the journal.
	Log string
	// Limit failures within Window earn a ban.
	Limit  int
	Window time.Duration
}

func (s *Service) spec() detect.Spec {
	return detect.Spec{Detector: s.Detector, Patterns: s.Patterns, Service: s.Name}
}

// ReadsLog reports whether the service has anything to look for.
func (s *Service) ReadsLog() bool { return !s.spec().IsZero() }

// Check finds a mistake in the detector or the patterns.
func (s *Service) Check() error {
	_, err := detect.New(s.spec())
	return err
}

// service is a Service at work. What changes is under the Watcher's lock.
type service struct {
	Service
	limits  *limits.Live
	guard   *guard.Guard
	sockets *sockets
	// forwarded are its connections to containers, as of the last walk.
	forwarded []path.Report
	// clients has each source that a socket was seen of, with its last one that has closed.
	clients   *cidr.Table[closed]
	proxySeen time.Time
	// inKernel is the last reading of the kernel's count of connections.
	inKernel uint64
	figures  control.Service
	// refused is counted without the lock.
	refused atomic.Uint64
	// wanted is what the parser looks for.
	wanted atomic.Pointer[detect.Spec]
	logState
}

type closed struct {
	at          time.Time
	rtt         time.Duration
	retransmits uint32
}
