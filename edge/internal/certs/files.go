package certs

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"fmt"
)

// ReadFunc returns the contents of a file that the configuration names, or with no name the self-signed certificate and key.
type ReadFunc func(name string) ([]byte, error)

// keyPair is one reading of the certificate's and the key's files.
type keyPair struct {
	cert, key []byte
	err       error
}

func (c Config) read(read ReadFunc) (p keyPair) {
	p.cert, p.err = read(c.CertFile)
	if p.key = p.cert; p.err == nil && c.KeyFile != c.CertFile {
		p.key, p.err = read(c.KeyFile)
	}
	return p
}

func (p keyPair) equal(other keyPair) bool {
	return bytes.Equal(p.cert, other.cert) && bytes.Equal(p.key, other.key)
}

func (c Config) parse(p keyPair) (*tls.Certificate, error) {
	certificate, err := tls.X509KeyPair(p.cert, p.key)
	if err = cmp.Or(p.err, err); err != nil && c.CertFile != "" {
		err = fmt.Errorf("certificate %s with key %s: %w", c.CertFile, c.KeyFile, err)
	}
	return &certificate, err
}

// givenFiles follows a certificate that something else renews.
type givenFiles struct {
	parsed, seen keyPair
	problem      error
}

// poll returns the new certificate, if there is one. It waits for the files to
// stand still for one poll, since they are seldom replaced in the same instant.
func (g *givenFiles) poll(config Config, latest keyPair) *tls.Certificate {
	before := g.seen
	if g.seen = latest; !latest.equal(before) || latest.equal(g.parsed) {
		return nil
	}
	certificate, err := config.parse(latest)
	if g.parsed, g.problem = latest, nil; err != nil {
		g.problem = fmt.Errorf("the last good one stays in use: %w", err)
		return nil
	}
	return certificate
}
