package admin

import (
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

func (a *Admin) setMode(now time.Time, by string, req control.ModeRequest) (control.Mode, error) {
	mode, err := guard.ParseMode(string(req.Mode))
	if err != nil {
		return control.Mode{}, refusal{err}
	}
	until, err := readExpiry(now, req.For)
	if err != nil {
		return control.Mode{}, err
	}
	// The lock keeps watch from recording it too.
	a.seen.mu.Lock()
	defer a.seen.mu.Unlock()
	err, a.seen.mode = a.SetMode(mode, until), mode.String()
	a.history.Add(control.Record{Time: now, Event: "mode", Reason: mode.String(), By: by, Expires: until})
	return a.mode(now), err
}

func (a *Admin) mode(now time.Time) control.Mode {
	current, until, next := a.Modes()
	mode := control.Mode{Name: control.ModeName(current.String()), Until: expiry(now, until)}
	if mode.Until != nil {
		mode.Then = control.ModeName(next.String())
	}
	return mode
}
