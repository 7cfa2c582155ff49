package config

import (
	"errors"
	"fmt"
	"net/mail"
	"net/url"
	"strings"

	"github.com/hv-edge/hv-edge/edge"
)

// LetsEncryptTerms is where the default certificate authority publishes its terms.
const LetsEncryptTerms = "https://letsencrypt.org/repository/"

const (
	letsEncrypt         = "https://acme-v02.api.letsencrypt.org/directory"
	maxCertificateNames = 25
)

func defaultTLS() (t edge.TLS) {
	t.ACME.Directory = letsEncrypt
	return t
}

func (c *Config) tlsSection() section {
	t := &c.Edge.TLS
	return section{"tls", []setting{
		{"cert_file", path.at(&t.CertFile), "PEM certificate chain; self-signed if empty"},
		{"key_file", path.at(&t.KeyFile), "the PEM private key of cert_file"},
		{"acme_for", checkedString(edge.ParseCertificateName).listAt(&t.ACME.For), "order a certificate for these names or addresses; public is this host's address"},
		{"acme_agree_terms", boolean.at(&t.ACME.AgreeTerms), "agree to the certificate authority's terms"},
		{"acme_email", checkedString(parseEmail).at(&t.ACME.Email), "a contact for the certificate authority; optional"},
		{"acme_directory", checkedString(parseDirectory).at(&t.ACME.Directory), "the certificate authority's ACME directory"},
		{"acme_profile", anyString.at(&t.ACME.Profile), "the certificate profile; if empty, shortlived for addresses"},
		{"acme_ca_file", path.at(&t.ACME.CAFile), "certificates to verify a private authority with"},
	}}
}

func (c *Config) checkTLS() error {
	switch t := &c.Edge.TLS; {
	case (t.CertFile == "") != (t.KeyFile == ""):
		return errors.New("tls.cert_file and tls.key_file must be given together")
	case len(t.ACME.For) == 0:
		return nil
	case t.CertFile != "":
		return errors.New("tls.acme_for and tls.cert_file exclude each other: keep one")
	case len(t.ACME.For) > maxCertificateNames:
		return fmt.Errorf("tls.acme_for may hold %d names", maxCertificateNames)
	case !t.ACME.AgreeTerms:
		terms := "the authority's terms"
		if t.ACME.Directory == letsEncrypt {
			terms = "Let's Encrypt's terms, at " + LetsEncryptTerms
		}
		return fmt.Errorf("tls.acme_for needs acme_agree_terms = true, which agrees to %s", terms)
	}
	return nil
}

func parseEmail(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	parsed, err := mail.ParseAddress(strings.TrimPrefix(text, "mailto:"))
	if err != nil {
		return "", fmt.Errorf("%.60q is not an email address", text)
	}
	return parsed.Address, nil
}

func parseHTTPS(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" || u.Host == "" {
		return nil, fmt.Errorf("%.60q is not an https:// URL", text)
	}
	return u, nil
}

func parseDirectory(text string) (string, error) {
	_, err := parseHTTPS(text)
	return text, err
}
