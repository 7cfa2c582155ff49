package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/geo"
	"github.com/hv-edge/hv-edge/edge/internal/history"
	"github.com/hv-edge/hv-edge/edge/internal/notify"
	"github.com/hv-edge/hv-edge/edge/internal/periodic"
)

const historyDir = "history"

// Recording is the settings of the history, the geo files and the webhook.
type Recording struct {
	// Keep and MaxBytes bound the history. If Keep is zero, there is none.
	Keep     time.Duration
	MaxBytes int64
	GeoFiles []string
	// Webhook, if set, gets at most one request in NotifyEvery.
	Webhook     string
	NotifyEvery time.Duration
	// An attack is a minute with this many automatic bans, or this many refusals and dropped packets. Zero turns either off.
	AttackBans, AttackRefusals int
}

// recorder is what the Admin remembers. Until OpenRecords, it keeps nothing.
type recorder struct {
	recording atomic.Pointer[Recording]
	history   history.Store
	atlas     geo.Atlas
	notifier  *notify.Notifier
	effects   effects
	seen      seen
}

// OpenRecords starts the history. Call it once, before anything can be banned.
func (a *Admin) OpenRecords(now time.Time, settings Recording) {
	a.history.Open(filepath.Join(a.StateDir, historyDir))
	a.notifier = notify.New(hostname())
	a.SetRecording(settings)
	a.seen.mode, a.seen.lists = a.Guard.Mode().String(), a.Catalog.Lists()
	a.history.Add(control.Record{Time: now, Event: "started", Reason: "in " + a.seen.mode + " mode"})
	a.Table.Subscribe(a.recordBan)
	a.Journal.Subscribe(func(now time.Time, t events.Tally) {
		if t.Kind != events.Banned {
			a.history.Count(now, t.Source, t.Kind.String(), cmp.Or(t.What, "other reasons"), uint64(t.Count))
		}
	})
}

func hostname() string {
	name, _ := os.Hostname() // It is only a label.
	return name
}

// SetRecording applies new settings. A geo file that is refused shows in the status.
func (a *Admin) SetRecording(settings Recording) {
	a.recording.Store(&settings)
	a.history.SetRetention(history.Retention{For: settings.Keep, Bytes: cmp.Or(settings.MaxBytes, 256<<20)})
	a.notifier.SetTarget(notify.Target{URL: settings.Webhook, Every: settings.NotifyEvery})
	a.refreshGeo(time.Time{})
}

func (a *Admin) refreshGeo(time.Time) {
	a.Problems.Set("geo", a.atlas.Refresh(a.recording.Load().GeoFiles))
}

// Record keeps the history, and the webhook, up to date until ctx ends.
func (a *Admin) Record(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	every := func(period time.Duration, do func(time.Time)) { tasks.Go(func() { periodic.Run(ctx, period, do) }) }
	tasks.Go(func() { a.recallAlerts(ctx, time.Now()) })
	// Each has its own goroutine, so that a slow disk or a large file holds up no other.
	every(time.Second/2, a.countDrops)
	every(time.Second/2, func(now time.Time) { a.Problems.Set("history", a.history.Tick(now)) })
	every(saveEffectsEvery, func(time.Time) { a.saveEffects() })
	every(watchEvery, a.watch)
	every(5*time.Second, a.refreshGeo)
	a.notifier.Run(ctx, a.post, func(err error) { a.Problems.Set("webhook", err) })
}

func (a *Admin) post(ctx context.Context, url string, body []byte) error {
	status, _, err := a.Supervisor.Request(ctx, http.MethodPost, url, http.Header{"Content-Type": {"application/json"}}, body)
	if err == nil && status/100 != 2 {
		return fmt.Errorf("it answers with status %d", status)
	}
	return err
}

// CloseRecords writes what is left. Call it before the enforcer closes.
func (a *Admin) CloseRecords() {
	now := time.Now()
	a.countDrops(now)
	a.saveEffects()
	a.history.Add(control.Record{Time: now, Event: "stopped"})
	a.Problems.Set("history", a.history.Close())
}

// recordBan runs under the table's lock.
func (a *Admin) recordBan(event bans.Event) {
	now, b := time.Now(), event.Ban
	r := control.Record{Time: now, Event: "unbanned", Prefix: b.Prefix, Origin: b.Origin.String(), Reason: b.Reason, By: event.By, Count: b.Effect.Dropped}
	switch event.Kind {
	case bans.Banned:
		r.Event, r.By, r.Count, r.Expires, r.Soft = "banned", cmp.Or(b.By, b.Host), 0, bans.Rebase(now, b.Expires), b.Soft
		r.Service, r.Evidence, r.Known, r.Rung = event.Cause.Service, event.Cause.Offences, event.Cause.Known, b.Count
	case bans.Expired:
		r.Event = "expired"
	}
	a.history.Add(r)
}

// note records a change that concerns no address.
func (a *Admin) note(now time.Time, event, by, format string, args ...any) {
	a.history.Add(control.Record{Time: now, Event: event, By: by, Reason: bans.CleanReason(fmt.Sprintf(format, args...))})
}

func (a *Admin) place(prefix netip.Prefix) control.Place { return a.atlas.Locate(prefix.Addr()) }
