// Package certs provides the certificate that the edge serves.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

const (
	lifetime = 10 * 365 * 24 * time.Hour
	// A client whose clock is a little behind must not see a certificate from the future.
	backdate = 24 * time.Hour
)

// SelfSigned returns, in PEM, the certificate and key kept at path, so that clients can pin it
// across restarts. It makes a new one if that is missing, expired or does not
// name every one of addrs.
func SelfSigned(path string, now time.Time, addrs []netip.Addr) ([]byte, error) {
	text, _ := os.ReadFile(path) // A missing file parses no better than a damaged one.
	cert, err := tls.X509KeyPair(text, text)
	unnamed := func(addr netip.Addr) bool { return cert.Leaf.VerifyHostname(addr.String()) != nil }
	if err == nil && now.Before(cert.Leaf.NotAfter) && !slices.ContainsFunc(addrs, unnamed) {
		return text, nil
	}
	text, err = generate(now, addrs)
	if err != nil {
		return nil, fmt.Errorf("make a self-signed certificate: %w", err)
	}
	if err := diskfile.Replace(path, text, 0o600); err != nil {
		return nil, fmt.Errorf("keep the self-signed certificate: %w", err)
	}
	return text, nil
}

func generate(now time.Time, addrs []netip.Addr) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "hv-edge self-signed"},
		NotBefore:   now.Add(-backdate),
		NotAfter:    now.Add(lifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames:    []string{"localhost"},
	}
	for _, addr := range addrs {
		template.IPAddresses = append(template.IPAddresses, addr.AsSlice())
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	), nil
}
