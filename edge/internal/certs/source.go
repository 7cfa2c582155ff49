package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"sync/atomic"
	"time"
)

// Config says which certificate to serve.
type Config struct {
	// CertFile and KeyFile are PEM files. Without them the certificate is self-signed.
	CertFile, KeyFile string
}

// Check reads what the configuration names, and changes nothing.
func (c Config) Check() (err error) {
	if c.CertFile != "" {
		_, err = c.load()
	}
	return err
}

func (c Config) load() (tls.Certificate, error) {
	certificate, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	if err != nil {
		err = fmt.Errorf("certificate %s with key %s: %w", c.CertFile, c.KeyFile, err)
	}
	return certificate, err
}

// Source holds the certificate being served. It is safe for concurrent use.
type Source struct {
	stateDir string
	addrs    []netip.Addr
	current  atomic.Pointer[tls.Certificate]
}

// Open loads or makes the certificate for a host that listens on addrs.
func Open(config Config, stateDir string, addrs []netip.Addr) (*Source, error) {
	s := &Source{stateDir: stateDir, addrs: addrs}
	return s, s.Reload(config)
}

// Reload reads the certificate again. On failure the old one stays.
func (s *Source) Reload(config Config) (err error) {
	var certificate tls.Certificate
	if config.CertFile != "" {
		certificate, err = config.load()
	} else {
		certificate, err = SelfSigned(filepath.Join(s.stateDir, "self-signed.pem"), time.Now(), s.addrs)
	}
	if err == nil {
		s.current.Store(&certificate)
	}
	return err
}

// Run watches over the certificate until ctx ends, and reports what is wrong with it, or nil.
func (s *Source) Run(ctx context.Context, report func(error)) {
	for ctx.Err() == nil {
		var problem error
		if expiry := s.Current().Leaf.NotAfter; time.Now().After(expiry) {
			problem = fmt.Errorf("the certificate expired on %s", expiry.Format(time.DateOnly))
		}
		report(problem)
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

// Current returns the certificate for ordinary clients.
func (s *Source) Current() *tls.Certificate { return s.current.Load() }

// Challenged reports whether an authority is about to validate us.
func (s *Source) Challenged() bool { return false }

// Challenge answers a TLS-ALPN-01 hello.
func (s *Source) Challenge(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return nil, errors.New("no validation is pending")
}
