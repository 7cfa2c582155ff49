package enforcer

import (
	"errors"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/kernel"
)

// modes remembers what to go back to after a timed mode. The guard has the mode in force.
type modes struct {
	mu              sync.Mutex
	first, standing guard.Mode
	// until is zero while the standing mode is in force.
	until time.Time
	// validating is set while a certificate authority is due to connect.
	validating bool
}

// ResumeMode has Start begin with what Modes returned in another enforcer.
func (e *Enforcer) ResumeMode(mode guard.Mode, until time.Time, next guard.Mode) {
	e.modes.first, e.modes.until, e.modes.standing = mode, until, next
}

// SetMode changes the mode until then, or for good if until is zero.
func (e *Enforcer) SetMode(mode guard.Mode, until time.Time) error {
	e.modes.mu.Lock()
	defer e.modes.mu.Unlock()
	if e.modes.until = until; until.IsZero() {
		e.modes.standing = mode
	}
	return kernelFailure(e.applyMode(mode))
}

func (e *Enforcer) endTimedMode(now time.Time) {
	m := &e.modes
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.until.IsZero() && !now.Before(m.until) {
		m.until = time.Time{}
		_ = e.applyMode(m.standing) // The firewall shows a failure in its status, and retries.
	}
}

func (e *Enforcer) applyMode(mode guard.Mode) error {
	e.Logger.Info("mode changed", "from", e.Guard.Mode(), "to", mode)
	e.sharing.setObserving(mode == guard.Observe)
	e.Guard.SetMode(mode)
	defer e.Workers.Sync()
	return e.syncMode()
}

// syncMode writes the mode and its budgets to the kernel. The caller holds modes.mu.
func (e *Enforcer) syncMode() error {
	host := *e.Limits.Host()
	if e.modes.validating {
		host.SYNs, host.SYNCeiling = 0, 0
	}
	mode, firewall := e.Guard.Mode(), e.mirror.firewall
	return errors.Join(firewall.SetBudgets(budgets(&host, mode)), firewall.SetObserve(mode == guard.Observe))
}

// Modes returns the mode in force. If until is not zero, the mode then changes to next.
func (e *Enforcer) Modes() (mode guard.Mode, until time.Time, next guard.Mode) {
	e.modes.mu.Lock()
	defer e.modes.mu.Unlock()
	return e.Guard.Mode(), e.modes.until, e.modes.standing
}

func budgets(host *limits.Host, mode guard.Mode) kernel.Budgets {
	b := kernel.Budgets{
		Datagrams: host.Datagrams, ProvenDatagrams: host.ProvenDatagrams,
		SYNs: host.SYNs, SYNCeiling: host.SYNCeiling, FailOpen: host.DatagramsFailOpen,
	}
	if mode == guard.Attack {
		b.Datagrams, b.SYNs = limits.Scale(b.Datagrams, host.AttackFactor), limits.Scale(b.SYNs, host.AttackFactor)
	}
	return b
}

// SuspendSYNBudgets leaves floods to SYN cookies during a validation, because a validator's SYN looks like any stranger's.
func (e *Enforcer) SuspendSYNBudgets(suspend bool) {
	e.modes.mu.Lock()
	defer e.modes.mu.Unlock()
	e.modes.validating = suspend
	_ = e.syncMode() // The firewall shows a failure in its status, and retries.
}
