package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

const (
	stateFormat     = 1
	accountFile     = "account.json"
	certificateFile = "certificate.json"
)

// account is our account with the authority, which knows us by the key.
type account struct {
	Format   int      `json:"format"`
	Key      []byte   `json:"key,omitzero"`
	Attempts attempts `json:"attempts"`

	signer *ecdsa.PrivateKey
}

func newAccount() (a *account, err error) {
	a = &account{Format: stateFormat}
	if a.signer, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err == nil {
		a.Key, err = x509.MarshalECPrivateKey(a.signer)
	}
	return a, err
}

func (a *account) parse() (err error) {
	if a.signer == nil {
		a.signer, err = x509.ParseECPrivateKey(a.Key)
	}
	return err
}

// issued is a certificate from the authority.
type issued struct {
	Format   int       `json:"format"`
	Request  request   `json:"request"`
	Obtained time.Time `json:"obtained"`
	// Chain and Key are PEM.
	Chain string `json:"chain"`
	Key   string `json:"key"`

	certificate tls.Certificate
	// advice is when the authority wants it renewed, and adviceDue when to ask again.
	advice    acme.RenewalInfo
	adviceDue time.Time
}

func (c *issued) parse() (err error) {
	c.certificate, err = tls.X509KeyPair([]byte(c.Chain), []byte(c.Key))
	return err
}

func (s *Source) statePath(name string) string { return filepath.Join(s.dir, name) }

// openACME checks the settings, and reads the stored account and certificate once.
func (s *Source) openACME(config ACME) error {
	if _, err := config.roots(s.read); err != nil || s.account != nil {
		return err
	}
	return s.readStored(new(account))
}

// readStored makes a key unless the file, or stored, has one.
func (s *Source) readStored(stored *account) error {
	certificate, key := new(issued), stored.signer
	found, err := readState(s.statePath(certificateFile), certificate)
	if err != nil {
		return err
	}
	if found {
		s.issued = certificate
	}
	if found, err = readState(s.statePath(accountFile), stored); err == nil && !found && key == nil {
		stored, err = newAccount()
	} else if !found {
		stored = &account{Format: stateFormat, signer: key}
	}
	if err == nil {
		s.account = stored
	}
	return err
}

// readState sets a damaged file aside, since the authority can replace whatever it held.
func readState(path string, into interface{ parse() error }) (found bool, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("certificate state: %w", err)
	}
	var header struct{ Format int }
	if json.Unmarshal(text, &header) == nil && header.Format > stateFormat {
		return false, fmt.Errorf("%s has format %d, and this hv-edge reads only up to %d: upgrade it", path, header.Format, stateFormat)
	}
	if json.Unmarshal(text, into) == nil && into.parse() == nil {
		return true, nil
	}
	return false, os.Rename(path, path+".damaged-"+time.Now().UTC().Format("20060102T150405"))
}

// stateDeleted reports that a restart would have to order a certificate that we already hold.
func (s *Source) stateDeleted() bool {
	return s.issued != nil && slices.ContainsFunc([]string{accountFile, certificateFile}, func(name string) bool {
		_, err := os.Stat(s.statePath(name))
		return errors.Is(err, fs.ErrNotExist)
	})
}

// save stores the account and the certificate. If it cannot, we work from memory and say so.
func (s *Source) save() {
	s.unsaved = writeState(s.statePath(accountFile), s.account)
	if s.unsaved == nil && s.issued != nil {
		s.unsaved = writeState(s.statePath(certificateFile), s.issued)
	}
}

func writeState[T account | issued](path string, state *T) error {
	text, err := json.MarshalIndent(state, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return diskfile.Replace(path, text, 0o600)
}
