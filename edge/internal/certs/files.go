package certs

import (
	"crypto/tls"
	"fmt"
	"os"
	"syscall"
)

func (c Config) load() (*tls.Certificate, error) {
	certificate, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("certificate %s with key %s: %w", c.CertFile, c.KeyFile, err)
	}
	return &certificate, nil
}

// fileVersion changes whenever a file is written or replaced. It is zero for a missing one.
type fileVersion struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

func (c Config) fileVersions() (versions [2]fileVersion) {
	for i, path := range []string{c.CertFile, c.KeyFile} {
		if info, err := os.Stat(path); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			versions[i] = fileVersion{stat.Ino, stat.Size, stat.Ctim}
		}
	}
	return versions
}

// givenFiles follows a certificate that something else renews.
type givenFiles struct {
	read, seen [2]fileVersion
	problem    error
}

// poll returns the new certificate, if there is one. It waits for the files to
// stand still for one poll, since they are seldom replaced in the same instant.
func (g *givenFiles) poll(config Config) (certificate *tls.Certificate) {
	before := g.seen
	if g.seen = config.fileVersions(); g.seen != before || g.seen == g.read {
		return nil
	}
	g.read = g.seen
	if certificate, g.problem = config.load(); g.problem != nil {
		g.problem = fmt.Errorf("the last good one stays in use: %w", g.problem)
	}
	return certificate
}
