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
	letsEncrypt          = "https://acme-v02.api.letsencrypt.org/directory"
	mostCertificateNames = 25
)

func defaultTLS() (t edge.TLS) {
	t.ACME.Directory = letsEncrypt
	return t
}

func (c *Config) tlsSection() section {
	t := &c.Edge.TLS
	return section{"tls", []setting{
		{"cert_file", path.at(&t.CertFile), "PEM certificate chain; self-signed if empty"},
		{"key_file", path.at(&t.KeyFile), "its PEM private key"},
		{"acme_for", spelt(edge.ParseCertificateName).listAt(&t.ACME.For), "order a certificate for these names, addresses or public, our own address"},
		{"acme_agree_terms", boolean.at(&t.ACME.AgreeTerms), "agree to the certificate authority's terms"},
		{"acme_email", spelt(parseEmail).at(&t.ACME.Email), "a contact for the authority; optional"},
		{"acme_directory", spelt(parseDirectory).at(&t.ACME.Directory), "the authority"},
		{"acme_profile", spelt(func(name string) (string, error) { return name, nil }).at(&t.ACME.Profile), "if empty, shortlived for addresses"},
		{"acme_ca_file", path.at(&t.ACME.CAFile), "certificates to check a private authority against"},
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
	case len(t.ACME.For) > mostCertificateNames:
		return fmt.Errorf("tls.acme_for may hold %d names", mostCertificateNames)
	case !t.ACME.AgreeTerms:
		terms := "the authority's terms"
		if t.ACME.Directory == letsEncrypt {
			terms = "Let's Encrypt's terms, at " + LetsEncryptTerms
		}
		return fmt.Errorf("tls.acme_for needs acme_agree_terms = true, which agrees to %s", terms)
	}
	return nil
}

func spelt(parse func(string) (string, error)) kind[string] {
	return kind[string]{parse: func(l literal) (string, error) { return parse(strings.TrimSpace(l.text)) }, show: quote}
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
