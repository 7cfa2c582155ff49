package edge

import (
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// modes remembers what to go back to after a timed mode. The guard has the mode in force.
type modes struct {
	mu       sync.Mutex
	standing guard.Mode
	// until is zero while the standing mode is in force.
	until time.Time
	// validating is set while a certificate authority is due to connect.
	validating bool
}

func parseMode(name control.ModeName) (guard.Mode, error) {
	mode, ok := guard.ParseMode(string(name))
	if !ok {
		return mode, refusef("unknown mode %.40q: use normal, observe or attack", name)
	}
	return mode, nil
}

func (e *Edge) setMode(now time.Time, req control.ModeRequest) (control.Mode, error) {
	mode, err := parseMode(req.Mode)
	if err != nil {
		return control.Mode{}, err
	}
	until, err := readExpiry(now, req.For)
	if err != nil {
		return control.Mode{}, err
	}
	e.modes.mu.Lock()
	if e.modes.until = until; until.IsZero() {
		e.modes.standing = mode
	}
	err = e.applyMode(mode)
	e.modes.mu.Unlock()
	return e.mode(now), kernelFailure(err)
}

func (e *Edge) endTimedMode(now time.Time) {
	m := &e.modes
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.until.IsZero() && !now.Before(m.until) {
		m.until = time.Time{}
		_ = e.applyMode(m.standing) // The firewall shows a failure in its status, and retries.
	}
}

func (e *Edge) applyMode(mode guard.Mode) error {
	e.config.Logger.Info("mode changed", "from", e.guard.Mode(), "to", mode)
	e.sharing.setObserving(mode == guard.Observe)
	e.guard.SetMode(mode)
	defer e.front.CloseBarred()
	return e.mirrorMode()
}

// mirrorMode writes the mode and its budgets to the kernel. The caller holds modes.mu.
func (e *Edge) mirrorMode() error {
	host := *e.limits.Host()
	if e.modes.validating {
		host.SYNs, host.SYNCeiling = 0, 0
	}
	return e.mirror.setMode(&host, e.guard.Mode())
}

func (e *Edge) mode(now time.Time) control.Mode {
	m := &e.modes
	m.mu.Lock()
	defer m.mu.Unlock()
	mode := control.Mode{Name: control.ModeName(e.guard.Mode().String()), Until: expiry(now, m.until)}
	if mode.Until != nil {
		mode.Then = control.ModeName(m.standing.String())
	}
	return mode
}
