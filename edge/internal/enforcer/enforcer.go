// Package enforcer owns the ban table and the allow list, and keeps the disk, the
// kernel and other hosts in step with them. It is the part of the edge that needs privilege.
package enforcer

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
	"github.com/hv-edge/hv-edge/edge/internal/periodic"
	"github.com/hv-edge/hv-edge/edge/internal/services"
	"github.com/hv-edge/hv-edge/edge/internal/share"
	"github.com/hv-edge/hv-edge/edge/internal/store"
	"github.com/hv-edge/hv-edge/kernel"
)

// The enforcer's places in the state directory.
const storeFile, listsDir = "bans.db", "lists"

// Config is what an Enforcer works from.
type Config struct {
	StateDir string
	Lists    []*lists.List
	Mode     guard.Mode
	Watch    Watch
	Services []services.Service
	// LogParser is the command of [logs.Parser].
	LogParser []string
	CrowdSec  CrowdSec
	Share     share.Config
	Layers    []kernel.Layer
	// Scope gains the guarded ports at Start.
	Scope  kernel.Scope
	PinDir string

	Limits   *limits.Live
	Journal  *events.Journal
	Problems *events.Problems
	Logger   *slog.Logger
}

// Enforcer is safe for concurrent use once Start has returned.
type Enforcer struct {
	Config
	Workers Workers
	Addrs   []netip.AddrPort
	// Guard counts and scores the clients of the watched ports. It also holds the mode.
	Guard   *guard.Guard
	Table   *bans.Table
	Allowed *bans.AllowList
	Catalog *lists.Catalog
	Watcher *services.Watcher

	store        *store.Store
	storedShares map[string][]byte
	allow        allowSources
	saver        *saver
	mirror       mirror
	modes        modes
	// sharing is nil unless bans are shared with other hosts.
	sharing *sharing
}

// Open loads the stored bans and the lists. It leaves the kernel alone.
func Open(now time.Time, config Config) (*Enforcer, error) {
	db, stored, err := store.Open(filepath.Join(config.StateDir, storeFile), now, thisBoot(now))
	if err != nil {
		return nil, err
	}
	e := &Enforcer{
		Config: config, Table: bans.NewTable(*config.Limits.Host(), stored.Bans), Allowed: new(bans.AllowList),
		store: db, storedShares: stored.Shared,
	}
	e.ResumeMode(e.Mode, time.Time{}, e.Mode)
	db.OnRewrite = func(cause string) { e.Logger.Warn("wrote the ban store again", "cause", cause) }
	e.Problems.Set("damage", stored.Damage)
	e.saver = &saver{store: db, table: e.Table, feed: e.Table.Follow(), problems: e.Problems}
	e.Table.Sweep(now)
	if err := e.openLists(now, stored.Allowed); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// Start puts the bans in force. Call it last, so that a start that fails for
// another reason leaves the kernel as it was.
func (e *Enforcer) Start(now time.Time, workers Workers) error {
	e.Guard = guard.New(guard.Config{Limits: e.Limits, Bans: e.Table, Allow: e.Allowed, Start: now, OnKnown: e.AddKnown})
	e.Addrs = workers.Addrs()
	// Its shields come before the other hosts' bans.
	e.Watcher = e.newWatcher(now)
	e.Workers = &bouncer{Workers: workers, config: e.CrowdSec, shielded: e.Watcher.ShieldedSources}
	if err := e.openSharing(now); err != nil {
		return err
	}
	e.sharing.setObserving(e.modes.first == guard.Observe)
	e.Guard.SetMode(e.modes.first)
	if e.Watch.FollowIpset {
		e.Problems.Set("followed ipset", e.followIpset(now))
	}
	if err := e.openFirewall(now); err != nil {
		return err
	}
	// On a busy host, the goroutine that writes changes to the kernel may wait long for its turn.
	e.Table.Hasten = func(prefix netip.Prefix, expires time.Time) {
		e.mirror.firewall.Hasten(kernel.Entry{Prefix: prefix, Expires: expires})
	}
	e.Table.Subscribe(e.onBanEvent)
	e.Watcher.Start(now, e.mirror.firewall)
	return nil
}

func (e *Enforcer) onBanEvent(event bans.Event) {
	if b := event.Ban; event.Kind == bans.Banned && b.Origin == bans.Auto {
		e.Journal.Record(b.Since, b.Prefix, events.Banned, b.Reason,
			slog.Duration("for", b.Expires.Sub(b.Since)), slog.Int("rung", b.Count), slog.Bool("soft", b.Soft))
	}
}

// Run follows the table, the lists, the host's addresses and the other hosts until ctx ends.
func (e *Enforcer) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	every := func(period time.Duration, do func(time.Time)) { tasks.Go(func() { periodic.Run(ctx, period, do) }) }
	sweepEvery := e.Limits.Host().SweepEvery
	every(saveEvery, func(now time.Time) { e.saver.tick(now, e.Logger) })
	every(sweepEvery, e.Table.Sweep)
	every(sweepEvery, e.Guard.Sweep)
	every(time.Second, func(now time.Time) {
		e.Table.Expire(now)
		e.endTimedMode(now)
	})
	if e.Watch.FollowIpset {
		every(e.Watch.Every, func(now time.Time) { e.Problems.Set("followed ipset", e.followIpset(now)) })
	}
	tasks.Go(func() { e.Watcher.Run(ctx) })
	if e.sharing != nil {
		every(sweepEvery, e.sharing.replica.Sweep)
		every(time.Second, e.sharing.tick)
		tasks.Go(func() { e.sharing.run(ctx, e.Workers.Connect) })
	}
	tasks.Go(func() { e.mirror.firewall.Run(ctx) })
	tasks.Go(func() { e.followTable(ctx) })
	tasks.Go(func() { e.Journal.Run(ctx, e.Logger) })
	tasks.Go(func() { kernel.WatchHost(ctx, e.refreshHost) })
	tasks.Go(func() { e.Catalog.Follow(ctx) })
	tasks.Wait()
}

// Commit returns nil once the table's change to these prefixes is on disk, in
// the kernel, and felt by open connections.
func (e *Enforcer) Commit(prefixes []netip.Prefix) error {
	defer e.Workers.Sync()
	return errors.Join(e.saver.save(prefixes...), kernelFailure(e.syncBans(prefixes...)))
}

// Reload applies limits that have changed, and new caps on other hosts.
func (e *Enforcer) Reload(caps share.Caps) error {
	if e.sharing != nil {
		e.sharing.setCaps(caps)
	}
	e.modes.mu.Lock()
	defer e.modes.mu.Unlock()
	return kernelFailure(errors.Join(e.syncAllowed(), e.syncBans(), e.syncMode()))
}

// Close saves what is unsaved and leaves the kernel enforcing. Call it after Run has returned.
func (e *Enforcer) Close() error {
	var errs []error
	if e.Watcher != nil {
		e.Watcher.Close()
	}
	if e.mirror.firewall != nil {
		errs = append(errs, e.syncBans(), e.mirror.firewall.Close())
	}
	if e.sharing != nil {
		errs = append(errs, e.sharing.save())
	}
	return errors.Join(append(errs, e.saver.save(), e.store.Close())...)
}

func thisBoot(now time.Time) store.Boot {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Without it, each start counts as a reboot.
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime) // It fails only for an unknown clock.
	return store.Boot{ID: strings.TrimSpace(string(id)), Began: now.Add(-time.Duration(uptime.Nano()))}
}
