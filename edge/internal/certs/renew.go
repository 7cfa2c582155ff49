package certs

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/mholt/acmez/v3"
	"github.com/mholt/acmez/v3/acme"
)

const (
	// Timers stand still while a machine is suspended, and certificates age.
	longestSleep   = time.Minute
	attemptTimeout = 5 * time.Minute
	adviceEvery    = 6 * time.Hour
	ordersAtOnce   = 8
)

// keepRenewing is the only caller of the authority.
func (s *Source) keepRenewing(ctx context.Context) {
	for ctx.Err() == nil {
		task, wait := s.plan(time.Now())
		if task != nil {
			s.inTurn(ctx, task)
			continue
		}
		select {
		case <-ctx.Done():
		case <-s.wake:
		case <-time.After(wait):
		}
	}
}

func (s *Source) inTurn(ctx context.Context, task func(context.Context)) {
	select {
	case s.orders <- struct{}{}:
		defer func() { <-s.orders }()
		bounded, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		task(bounded)
	case <-ctx.Done():
	}
}

// plan returns what is due now, or else how long to sleep.
func (s *Source) plan(now time.Time) (task func(context.Context), wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nextOrder = time.Time{}
	config := s.config.ACME
	r, ready := config.request(s.public)
	if !ready || !s.config.ordersCertificate() {
		return nil, longestSleep
	}
	if s.unsaved != nil || s.stateDeleted() {
		s.save()
	}
	tried := &s.account.Attempts
	if tried.earliest().Sub(now) > longestRetryAfter {
		// Only a clock that was wrong can have set that.
		*tried = attempts{}
	}
	tried.setRequest(r)
	s.nextOrder = later(now, tried.earliest())

	var replaces *x509.Certificate
	if held := s.issued; held != nil && held.Request.equal(r) {
		if held.Obtained.After(now) {
			// The clock was ahead then, and that date would put the renewal off.
			held.Obtained = now
		}
		if s.nextOrder = later(s.nextOrder, held.renewAt()); s.nextOrder.After(now) && now.After(later(held.adviceDue, tried.RetryAfter)) {
			return func(ctx context.Context) { s.takeAdvice(ctx, config, held) }, 0
		}
		// Naming the old certificate exempts a renewal from rate limits, but may itself be why an order failed.
		if len(tried.Orders) == 0 {
			replaces = held.certificate.Leaf
		}
	}
	if s.nextOrder.After(now) {
		return nil, min(s.nextOrder.Sub(now), longestSleep)
	}
	return func(ctx context.Context) { s.attempt(ctx, config, r, replaces) }, 0
}

func (s *Source) attempt(ctx context.Context, config ACME, r request, replaces *x509.Certificate) {
	var fresh *issued
	tried := &s.account.Attempts
	a, err := newAuthority(config, s.read, solver{s})
	defer a.close()
	if err == nil {
		// A key that the authority knows must survive a crash.
		s.record(func() {})
		err = a.signIn(ctx, s.account.signer, config.Email)
	}
	if err != nil {
		s.record(func() { tried.failedEarly(time.Now()) })
	} else {
		s.record(func() { tried.ordering(time.Now()) })
		fresh, err = a.order(ctx, r, replaces)
		s.orderEnded(time.Now(), s)
	}
	s.record(func() {
		switch {
		case err == nil:
			*tried, s.issued = attempts{Request: r}, fresh
			if s.config.ordersCertificate() {
				s.serve(&fresh.certificate, FromAuthority)
			}
		case errors.Is(ctx.Err(), context.Canceled):
			// The daemon is stopping, which is no fault.
		default:
			tried.Failure, tried.RetryAfter = explain(err), a.retryAfter
		}
	})
	if err == nil {
		s.Logger.Info("certificate obtained", "for", r.Names, "expires", fresh.certificate.Leaf.NotAfter)
	}
}

// record makes a change to the state, and stores it.
func (s *Source) record(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.save()
}

// takeAdvice asks whether the authority wants an early renewal, as it does before it revokes.
func (s *Source) takeAdvice(ctx context.Context, config ACME, held *issued) {
	var advice acme.RenewalInfo
	a, err := newAuthority(config, s.read, solver{s})
	defer a.close()
	if err == nil {
		advice, err = a.client.GetRenewalInfo(ctx, held.certificate.Leaf)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	wait := adviceEvery
	if advice.RetryAfter != nil {
		wait = min(max(time.Until(*advice.RetryAfter), time.Minute), day)
	}
	held.adviceDue = time.Now().Add(wait)
	// Each answer comes with a new random moment in the window, and the earliest of many is no longer random.
	if err == nil && !advice.SameWindow(held.advice) {
		held.advice = advice
	}
}

func (s *Source) orderFaults() (faults []string) {
	if tried := &s.account.Attempts; tried.Failure != "" {
		faults = append(faults, fmt.Sprintf("the order for %s failed: %s", strings.Join(tried.Request.Names, ", "), tried.Failure))
	}
	if s.unsaved != nil {
		faults = append(faults, "it cannot be stored: "+s.unsaved.Error())
	}
	return faults
}

// explain returns one short, printable line, since the words may be the authority's.
func explain(err error) string {
	text, remedy := strings.TrimSpace(err.Error()), ""
	if problem, ok := errors.AsType[acme.Problem](err); ok {
		text = strings.TrimPrefix(problem.Type, acme.ProblemTypeNamespace) + ": " + problem.Detail
		if _, validating := problem.Resource.(acme.Authorization); validating {
			remedy = " (the authority must reach this hv-edge on TCP port 443, or on port 80 with listen_http)"
		}
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, fmt.Sprintf("%.400s%s", text, remedy))
}

// solver gives acmez's challenges to the listeners.
type solver struct{ source *Source }

func (v solver) Present(_ context.Context, challenge acme.Challenge) error {
	if challenge.Type == acme.ChallengeTypeHTTP01 {
		v.source.offer(challenge.HTTP01ResourcePath(), answer{text: challenge.KeyAuthorization, order: v.source})
		return nil
	}
	certificate, err := acmez.TLSALPN01ChallengeCert(challenge)
	if err == nil {
		v.source.offer(serverName(challenge.Identifier.Value), answer{certificate: certificate, order: v.source})
	}
	return err
}

// CleanUp leaves the answer in place: all are retired together, after the order.
func (solver) CleanUp(context.Context, acme.Challenge) error { return nil }
