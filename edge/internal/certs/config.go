package certs

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// PublicAddress stands, among the names to certify, for the host's public address.
const PublicAddress = "public"

// Config says which certificate to serve. With neither files nor ACME it is self-signed.
type Config struct {
	// CertFile and KeyFile are PEM files, which are read again when they change.
	CertFile, KeyFile string
	ACME              ACME
}

// ACME describes a certificate to order. No authority is contacted unless For and AgreeTerms are both set.
type ACME struct {
	// For lists DNS names, IP addresses and the word "public".
	For        []string
	AgreeTerms bool
	// Directory is the authority's URL. CAFile, if set, holds the roots for its HTTPS.
	Directory, CAFile string
	Email             string
	// Profile, if empty, is shortlived for addresses and the authority's choice for names.
	Profile string
	// OverHTTP offers the HTTP-01 challenge too. The edge sets it.
	OverHTTP bool
}

func (c Config) ordersCertificate() bool {
	return c.CertFile == "" && len(c.ACME.For) > 0 && c.ACME.AgreeTerms
}

// Check reads what the configuration names, and changes nothing.
func (c Config) Check() (err error) {
	if c.CertFile != "" {
		_, err = c.parse(c.read(os.ReadFile))
	} else if c.ordersCertificate() {
		_, err = c.ACME.roots(os.ReadFile)
	}
	return err
}

// roots returns nil for the system's.
func (a ACME) roots(read ReadFunc) (*x509.CertPool, error) {
	if a.CAFile == "" {
		return nil, nil
	}
	text, err := read(a.CAFile)
	if err != nil {
		return nil, fmt.Errorf("the certificate authority's roots: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("the certificate authority's roots: %s holds no PEM certificate", a.CAFile)
	}
	return pool, nil
}

// request is what an order asks for. A certificate is replaced when this changes.
type request struct {
	Directory string   `json:"directory"`
	Profile   string   `json:"profile"`
	Names     []string `json:"names"`
}

func (r request) equal(other request) bool {
	return r.Directory == other.Directory && r.Profile == other.Profile && slices.Equal(r.Names, other.Names)
}

// request reports false if it needs the public address, and that is not known yet.
func (a ACME) request(public netip.Addr) (request, bool) {
	names := slices.Clone(a.For)
	for i, name := range names {
		if name == PublicAddress {
			if !public.IsValid() {
				return request{}, false
			}
			names[i] = public.String()
		}
	}
	slices.Sort(names)
	return request{a.Directory, a.Profile, slices.Compact(names)}, true
}

var dnsName = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.VerifyDNSLength(true))

// ParseName reads a DNS name or an IP address, and spells it as a certificate does.
func ParseName(text string) (string, error) {
	if addr, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil && addr.Zone() == "" && !addr.IsUnspecified() {
		return addr.Unmap().String(), nil
	}
	if strings.HasPrefix(text, "*.") {
		return "", fmt.Errorf("%.60q is a wildcard, which cannot be validated over TLS: list each name", text)
	}
	name, err := dnsName.ToASCII(strings.TrimSuffix(text, "."))
	if err != nil || !utf8.ValidString(text) || strings.HasSuffix(name, ".") || strings.Trim(name, "0123456789.") == "" {
		return "", fmt.Errorf("%.60q is neither a DNS name nor an IP address", text)
	}
	return name, nil
}

func isAddress(name string) bool {
	_, err := netip.ParseAddr(name)
	return err == nil
}
