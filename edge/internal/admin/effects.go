package admin

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
)

const (
	// A count alone is not worth a write each second.
	saveEffectsEvery = 5 * time.Minute
	// The lists' entries that dropped last have a count of their own.
	countedEntries = 20_000
)

// effects holds what the lists have dropped since the start. A ban's own count is in the table.
type effects struct {
	mu      sync.Mutex
	byList  map[string]control.Effect
	byEntry *cidr.Table[control.Effect]
	unsaved map[netip.Prefix]struct{}
}

// countDrops credits XDP's drops to every ban and list that covers their source.
func (a *Admin) countDrops(now time.Time) {
	e := &a.effects
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.byList == nil {
		e.byList, e.byEntry, e.unsaved = map[string]control.Effect{}, cidr.NewTable(countedEntries, cidr.Zero[control.Effect]), map[netip.Prefix]struct{}{}
	}
	drops, err := a.Drops()
	if a.Problems.Set("drops", err); len(drops) == 0 {
		return
	}
	blocking := slices.DeleteFunc(a.Catalog.Lists(), func(l *lists.List) bool { return l.Kind != lists.Block })
	for addr, packets := range drops {
		// The history names the ban and not the source, which may be forged.
		for _, b := range a.Table.Credit(now, addr, packets) {
			if a.history.Count(now, b.Prefix, "dropped", b.Origin.String()+" ban", packets); b.Origin.Own() {
				e.unsaved[b.Prefix] = struct{}{}
			}
		}
		var entries []netip.Prefix
		for _, l := range blocking {
			entry, _, found := l.Set.Match(now, cidr.Single(addr))
			if !found {
				continue
			}
			a.history.Count(now, entry, "dropped", "list "+l.Name, packets)
			e.byList[l.Name] = control.Effect{Dropped: e.byList[l.Name].Dropped + packets, LastDropped: now}
			if !slices.Contains(entries, entry) {
				own := &e.byEntry.Obtain(entry, 0).Value
				own.Dropped, own.LastDropped, entries = own.Dropped+packets, now, append(entries, entry)
			}
		}
	}
}

func (a *Admin) saveEffects() {
	a.effects.mu.Lock()
	defer a.effects.mu.Unlock()
	a.SaveSoon(slices.Collect(maps.Keys(a.effects.unsaved)))
	clear(a.effects.unsaved)
}

func (e *effects) ofBan(now time.Time, b *bans.Ban) control.Effect {
	if b.Origin != bans.List {
		return dated(now, b.Effect)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.byEntry == nil || e.byEntry.Find(b.Prefix) == nil {
		return control.Effect{}
	}
	return dated(now, e.byEntry.Find(b.Prefix).Value)
}

func (e *effects) ofList(now time.Time, name string) control.Effect {
	e.mu.Lock()
	defer e.mu.Unlock()
	return dated(now, e.byList[name])
}

func (e *effects) forgetList(name string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.byList, name)
}

func dated(now time.Time, e control.Effect) control.Effect {
	return control.Effect{Dropped: e.Dropped, LastDropped: date(now, e.LastDropped)}
}
