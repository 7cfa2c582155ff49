package edge

import (
	"errors"
	"fmt"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

// Reload applies the limits, lists, sites, rules, certificates and caps on other hosts of config to the running
// edge, and ignores the rest. Connections keep the limits that they were admitted
// with. After any error but [ErrNotInKernel], nothing has changed.
// The settings that [HostLimits.KeepFixed] copies stay as they were.
func (e *Edge) Reload(config Config) error {
	e.reloading.Lock()
	defer e.reloading.Unlock()
	config.Host.KeepFixed(e.enforcer.Limits.Host())
	notes, err := fitToMachine(&config.Host, e.proxying || len(config.Sites) > 0)
	if err != nil {
		return err
	}
	now := time.Now()
	applyLists, err := e.enforcer.Catalog.Prepare(now, config.wantedLists(now))
	if err == nil {
		err = e.supervisor.Reload(config.applyTo, func() error { return errors.Join(config.TLS.Check(), config.checkSites()) })
	}
	if err != nil {
		return fmt.Errorf("%w\nthe old settings stay in force", err)
	}
	e.enforcer.Limits.Set(config.Host, config.Limits, config.Networks)
	e.enforcer.Watcher.Reload(config.Services)
	e.enforcer.Watcher.SetRules(config.allRules(), e.admin.Locate)
	e.admin.Notes.Store(&notes)
	e.admin.SetRecording(config.History)
	_ = applyLists() // A failure of the kernel shows in the next step.
	return e.enforcer.Reload(config.Share.Caps)
}

// applyTo copies the settings that a worker can change while it runs.
func (c *Config) applyTo(s *worker.Settings) {
	s.TLS, s.Host, s.Limits, s.Networks = c.TLS, c.Host, c.Limits, c.Networks
	s.Sites, s.Rules, s.GeoFiles, s.AccessLog = c.Sites, c.allRules(), c.History.GeoFiles, c.AccessLog
	s.TLS.ACME.OverHTTP = len(c.ListenHTTP) > 0
}
