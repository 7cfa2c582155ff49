package edge

import (
	"errors"
	"fmt"
	"time"
)

// Reload applies the limits, lists, certificate and caps on other hosts of config to the running
// edge, and ignores the rest. Connections keep the limits that they were admitted
// with. After any error but [ErrNotInKernel], nothing has changed.
// The settings that [HostLimits.KeepFixed] copies stay as they were.
func (e *Edge) Reload(config Config) error {
	e.reloading.Lock()
	defer e.reloading.Unlock()
	config.Host.KeepFixed(e.limits.Host())
	notes, err := fitToMachine(&config.Host, e.config.Proxying)
	if err != nil {
		return err
	}
	applyLists, err := e.lists.prepare(&config)
	if err == nil {
		err = e.certificates.Reload(config.TLS)
	}
	if err != nil {
		return fmt.Errorf("%w\nthe old settings stay in force", err)
	}
	e.limits.Set(config.Host, config.Limits, config.Networks)
	if e.sharing != nil {
		e.sharing.setCaps(config.Share.Caps)
	}
	e.notes.Store(&notes)
	applyLists(time.Now())

	e.modes.mu.Lock()
	defer e.modes.mu.Unlock()
	return kernelFailure(errors.Join(e.applyAllowed(), e.mirror.syncBans(), e.mirrorMode()))
}
