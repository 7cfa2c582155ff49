package edge

import (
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
	config.Host.KeepFixed(e.enforcer.Limits.Host())
	notes, err := fitToMachine(&config.Host, e.proxying)
	if err != nil {
		return err
	}
	now := time.Now()
	applyLists, err := e.enforcer.Catalog.Prepare(now, config.Lists.wanted(now))
	if err == nil {
		err = e.certificates.Reload(config.TLS)
	}
	if err != nil {
		return fmt.Errorf("%w\nthe old settings stay in force", err)
	}
	e.enforcer.Limits.Set(config.Host, config.Limits, config.Networks)
	e.admin.Notes.Store(&notes)
	_ = applyLists() // A failure of the kernel shows in the next step.
	return e.enforcer.Reload(config.Share.Caps)
}
