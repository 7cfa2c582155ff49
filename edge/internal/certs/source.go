package certs

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
)

// Origin says where a certificate came from.
type Origin string

// The origins.
const (
	FromSelf      Origin = "self-signed"
	FromFiles     Origin = "files"
	FromAuthority Origin = "acme"
)

const longestWarning = 14 * 24 * time.Hour

// Source holds the certificate being served. It is safe for concurrent use.
type Source struct {
	// Logger may be replaced before the source is used.
	Logger *slog.Logger

	*challenges
	// orders holds a token for each conversation with the authority.
	orders  chan struct{}
	dir     string
	read    ReadFunc
	current atomic.Pointer[tls.Certificate]
	wake    chan struct{}

	mu     sync.Mutex
	config Config
	origin Origin
	public netip.Addr
	files  givenFiles
	// account is nil until ACME is configured, and issued until it has succeeded.
	account *account
	issued  *issued
	// nextOrder is zero when none is planned.
	nextOrder time.Time
	unsaved   error
}

// Open loads or makes the certificate. It contacts no one.
func Open(config Config, stateDir string, read ReadFunc) (*Source, error) {
	s := &Source{
		Logger: slog.New(slog.DiscardHandler), challenges: &challenges{OnValidation: func(bool) {}, answers: map[string]*answer{}},
		dir: filepath.Join(stateDir, "acme"), read: read, wake: make(chan struct{}, 1), orders: make(chan struct{}, ordersAtOnce),
	}
	return s, s.apply(config)
}

// Reload reads the certificate again, and retries a failed order as soon as the authority allows.
// On failure the old certificate and settings stay.
func (s *Source) Reload(config Config) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.apply(config); err != nil {
		return err
	}
	if s.account != nil {
		s.account.Attempts.resetBackoff()
	}
	s.rouse()
	return nil
}

func (s *Source) apply(config Config) error {
	if config.ordersCertificate() {
		if err := s.openACME(config.ACME); err != nil {
			return err
		}
	}
	if config.ordersCertificate() && s.issued != nil {
		s.config, s.files = config, givenFiles{}
		s.serve(&s.issued.certificate, FromAuthority)
		return nil
	}
	pair, origin := config.read(s.read), FromFiles
	certificate, err := config.parse(pair)
	if err != nil {
		return err
	}
	if config.CertFile == "" {
		origin = FromSelf
	}
	s.config, s.files = config, givenFiles{parsed: pair, seen: pair}
	s.serve(certificate, origin)
	return nil
}

func (s *Source) serve(certificate *tls.Certificate, origin Origin) {
	s.origin = origin
	s.current.Store(certificate)
}

// SetPublicAddress says what the name "public" stands for.
func (s *Source) SetPublicAddress(addr netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.public = addr
	s.rouse()
}

func (s *Source) rouse() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Current returns the certificate for ordinary clients. It is nil for a site's name until the first is issued.
func (s *Source) Current() *tls.Certificate { return s.current.Load() }

// Describe says which certificate is being served, and when the next will be ordered.
func (s *Source) Describe() control.Certificate {
	s.mu.Lock()
	defer s.mu.Unlock()
	leaf := s.Current().Leaf
	c := control.Certificate{Origin: string(s.origin), Names: append([]string{}, leaf.DNSNames...), Expires: leaf.NotAfter}
	for _, ip := range leaf.IPAddresses {
		c.Names = append(c.Names, ip.String())
	}
	if !s.nextOrder.IsZero() {
		c.NextOrder = new(s.nextOrder.UTC().Truncate(time.Second))
	}
	return c
}

func (s *Source) followFiles() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.origin != FromFiles {
		return
	}
	if certificate := s.files.poll(s.config, s.config.read(s.read)); certificate != nil {
		s.serve(certificate, FromFiles)
		s.Logger.Info("certificate read again", "file", s.config.CertFile, "expires", certificate.Leaf.NotAfter)
	}
}

func (s *Source) problem(now time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var faults []string
	if fault := validityFault(s.Current(), now); fault != "" {
		faults = append(faults, fault)
	}
	if s.files.problem != nil {
		faults = append(faults, s.files.problem.Error())
	}
	if s.config.ordersCertificate() {
		faults = append(faults, s.orderFaults()...)
	}
	if faults == nil {
		return nil
	}
	return fmt.Errorf("certificate: %s", strings.Join(faults, "; "))
}

func validityFault(certificate *tls.Certificate, now time.Time) string {
	if certificate == nil {
		return ""
	}
	leaf := certificate.Leaf
	switch left := leaf.NotAfter.Sub(now); {
	case left < 0:
		return "it expired at " + stamp(leaf.NotAfter)
	case left < min(lifetimeOf(leaf)/6, longestWarning):
		return "it expires soon, at " + stamp(leaf.NotAfter)
	case now.Add(time.Minute).Before(leaf.NotBefore):
		return "it is not valid until " + stamp(leaf.NotBefore)
	}
	return ""
}

func lifetimeOf(leaf *x509.Certificate) time.Duration { return leaf.NotAfter.Sub(leaf.NotBefore) }

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
