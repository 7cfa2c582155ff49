package certs

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/mholt/acmez/v3"
	"github.com/mholt/acmez/v3/acme"
)

const (
	shortLived      = "shortlived"
	callTimeout     = 30 * time.Second
	pollTimeout     = 90 * time.Second
	largestResponse = 1 << 20
)

// authority is one conversation with a certificate authority.
type authority struct {
	client    acmez.Client
	transport *http.Transport
	directory acme.Directory
	account   acme.Account
	// retryAfter is set once it has asked us to wait.
	retryAfter time.Time
}

func newAuthority(config ACME, read ReadFunc, solver acmez.Solver) (*authority, error) {
	roots, err := config.roots(read)
	a := &authority{transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots}}}
	a.client = acmez.Client{
		Client: &acme.Client{
			Directory: config.Directory, UserAgent: "hv-edge", PollTimeout: pollTimeout,
			HTTPClient: &http.Client{Transport: a, Timeout: callTimeout},
		},
		ChallengeSolvers: map[string]acmez.Solver{acme.ChallengeTypeTLSALPN01: solver},
	}
	if config.OverHTTP {
		a.client.ChallengeSolvers[acme.ChallengeTypeHTTP01] = solver
	}
	return a, err
}

func (a *authority) close() { a.transport.CloseIdleConnections() }

// RoundTrip bounds responses, and notes the Retry-After of refusals, which acmez does not pass on.
func (a *authority) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := a.transport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	response.Body = http.MaxBytesReader(nil, response.Body, largestResponse)
	if code := response.StatusCode; code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable {
		now := time.Now()
		a.retryAfter = later(a.retryAfter, now.Add(retryAfter(response, now)))
	}
	return response, nil
}

func retryAfter(refusal *http.Response, now time.Time) (wait time.Duration) {
	text := refusal.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil {
		wait = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(text); err == nil {
		wait = date.Sub(now)
	} else if refusal.StatusCode == http.StatusTooManyRequests {
		wait = time.Hour
	}
	return min(wait, longestRetryAfter)
}

// signIn finds the account that has this key, or else makes it.
func (a *authority) signIn(ctx context.Context, key *ecdsa.PrivateKey, email string) (err error) {
	if a.directory, err = a.client.GetDirectory(ctx); err != nil {
		return err
	}
	wanted := acme.Account{PrivateKey: key, TermsOfServiceAgreed: true}
	if email != "" {
		wanted.Contact = []string{"mailto:" + email}
	}
	// The answer is decoded over what was sent.
	contact := slices.Clone(wanted.Contact)
	if a.account, err = a.client.NewAccount(ctx, wanted); err != nil {
		return err
	}
	if email != "" && !slices.Equal(a.account.Contact, contact) {
		// A stale contact is no reason to go without a certificate.
		_, _ = a.client.UpdateAccount(ctx, acme.Account{PrivateKey: key, Location: a.account.Location, Contact: contact})
	}
	return nil
}

// order obtains a certificate with a new key. replaces may be nil.
func (a *authority) order(ctx context.Context, r request, replaces *x509.Certificate) (*issued, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	csr, err := acmez.NewCSR(key, r.Names)
	if err != nil {
		return nil, err
	}
	params, err := acmez.OrderParametersFromCSR(a.account, csr)
	if err != nil {
		return nil, err
	}
	if params.Profile = a.profileFor(r); a.directory.RenewalInfo != "" {
		params.Replaces = replaces
	}
	chains, err := a.client.ObtainCertificate(ctx, params)
	if err != nil {
		return nil, err
	}
	if len(chains) == 0 {
		return nil, errors.New("the authority sent no certificate")
	}
	c := &issued{
		Format: stateFormat, Request: r, Obtained: time.Now(),
		Chain: string(chains[0].ChainPEM), Key: string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}
	if err := c.parse(); err != nil {
		return nil, fmt.Errorf("the authority's certificate: %w", err)
	}
	if expiry := c.certificate.Leaf.NotAfter; expiry.Before(c.Obtained) {
		return nil, fmt.Errorf("the new certificate expired at %s: check this host's clock", stamp(expiry))
	}
	return c, nil
}

func (a *authority) profileFor(r request) string {
	if meta := a.directory.Meta; r.Profile == "" && meta != nil && slices.ContainsFunc(r.Names, isAddress) {
		if _, offered := meta.Profiles[shortLived]; offered {
			return shortLived
		}
	}
	return r.Profile
}
