package store

import (
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

// leastStep is the least change to the wall clock that counts as a step.
const leastStep = time.Second

// Boot names one run of the machine, during which uptime measures time whatever the wall clock does.
type Boot struct {
	// ID is empty if it is unknown.
	ID    string
	Began time.Time
}

// clockRecord is one moment. The store's dates are on a clock of its own, which
// steps leave alone, so that a step changes this one record and no other.
type clockRecord struct {
	Date time.Time `json:"date"`
	// Skew is how far Date is ahead of the store's clock.
	Skew   time.Duration `json:"skew_ns,omitzero"`
	Boot   string        `json:"boot,omitzero"`
	Uptime time.Duration `json:"uptime_ns,omitzero"`
}

// resumed returns the present moment, where r was written by an earlier process.
// Across a reboot only a step back shows, and then no time is taken to have passed.
func (r clockRecord) resumed(now time.Time, boot Boot) clockRecord {
	present := clockRecord{Date: now, Skew: r.Skew, Boot: boot.ID, Uptime: now.Sub(boot.Began)}
	switch passed := present.Uptime - r.Uptime; {
	case r.Date.IsZero():
	case boot.ID != "" && boot.ID == r.Boot && passed > -leastStep:
		present.Skew += r.stepTo(now, passed)
	default:
		present.Skew += min(0, r.stepTo(now, 0))
	}
	return present
}

// later returns the present moment, where r is this process's own and so has a monotonic reading.
func (r clockRecord) later(now time.Time) clockRecord {
	passed := now.Sub(r.Date)
	return clockRecord{Date: now, Skew: r.Skew + r.stepTo(now, passed), Boot: r.Boot, Uptime: r.Uptime + passed}
}

// stepTo returns how far the wall clock was stepped, if it reads now after that much time has passed.
func (r clockRecord) stepTo(now time.Time, passed time.Duration) time.Duration {
	if step := now.Round(0).Sub(r.Date.Round(0)) - passed; step.Abs() >= leastStep {
		return step
	}
	return 0
}

func (r clockRecord) toStore(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return bans.Rebase(r.Date, t).UTC().Add(-r.Skew)
}

func (r clockRecord) fromStore(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return bans.Rebase(r.Date, t.Add(r.Skew))
}
