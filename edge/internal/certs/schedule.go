package certs

import (
	"time"
)

const (
	day = 24 * time.Hour
	// Let's Encrypt allows five failed validations an hour.
	ordersPerHour = 4
	// An attempt that fails before it places an order counts against no quota.
	firstEarlyRetry, lastEarlyRetry = 2 * time.Second, 15 * time.Minute
	longestRetryAfter               = 7 * day
)

// orderWaits are the pauses after each order in a row that brought no certificate.
var orderWaits = []time.Duration{time.Minute, 5 * time.Minute, 20 * time.Minute, time.Hour, 3 * time.Hour, 6 * time.Hour}

// attempts is the record of failures since the last certificate. It is stored,
// so that a daemon that keeps restarting does not keep ordering.
type attempts struct {
	Request request `json:"request"`
	// Orders holds the times of the latest few, oldest first.
	Orders        []time.Time `json:"orders"`
	EarlyFailures int         `json:"knocks"`
	Failure       string      `json:"failure"`
	// Backoff is our own choice, and RetryAfter the authority's.
	Backoff    time.Time `json:"backoff,omitzero"`
	RetryAfter time.Time `json:"retry_after,omitzero"`
}

// setRequest forgets the failures that have nothing to do with r. Most of an authority's
// limits are on a name, so its Retry-After goes too; ordersPerHour still holds.
func (a *attempts) setRequest(r request) {
	if a.Request.Directory != r.Directory {
		*a = attempts{}
	}
	if !a.Request.equal(r) {
		a.Request, a.Failure, a.RetryAfter = r, "", time.Time{}
		a.resetBackoff()
	}
}

// resetBackoff drops our own backoff, for when the operator has changed something.
func (a *attempts) resetBackoff() { a.Backoff, a.EarlyFailures = time.Time{}, 0 }

// ordering counts an order as failed before it is placed, in case we never learn the outcome.
func (a *attempts) ordering(now time.Time) {
	a.Orders = append(a.Orders[max(0, len(a.Orders)-len(orderWaits)+1):], now)
	a.EarlyFailures, a.Backoff = 0, now.Add(orderWaits[len(a.Orders)-1])
}

// failedEarly notes an attempt that failed before it could order.
func (a *attempts) failedEarly(now time.Time) {
	a.Backoff = now.Add(min(firstEarlyRetry<<min(a.EarlyFailures, 16), lastEarlyRetry))
	a.EarlyFailures++
}

// earliest returns when the next attempt may be made.
func (a *attempts) earliest() time.Time {
	at := later(a.Backoff, a.RetryAfter)
	if n := len(a.Orders); n >= ordersPerHour {
		at = later(at, a.Orders[n-ordersPerHour].Add(time.Hour))
	}
	return at
}

// renewAt leaves half of a short life, or a third of a long one, for failures.
// The authority's advice can only bring that forward, and not so far that we order in a loop.
func (c *issued) renewAt() time.Time {
	leaf := c.certificate.Leaf
	life := lifetimeOf(leaf)
	at := leaf.NotAfter.Add(-life / 3)
	if life <= 10*day {
		at = leaf.NotAfter.Add(-life / 2)
	}
	if advised := c.advice.SelectedTime; !advised.IsZero() && advised.Before(at) {
		at = advised
	}
	return later(at, c.Obtained.Add(min(life/4, 6*time.Hour)))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
