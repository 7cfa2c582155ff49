package share

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

const (
	// An unban of a permanent ban is remembered for this long.
	longestUnban = 90 * 24 * time.Hour
	mostHosts    = 256
	// A host may send this many seconds' worth of bans at once.
	burstSeconds = 100
)

// Caps limit what another host's word can do here.
type Caps struct {
	Longest          time.Duration
	Widest4, Widest6 int
	PerSecond        int
	// Ignored hosts' bans and unbans count for nothing.
	Ignored []string
}

// Replica is this host's copy of the bucket, and derives the table's remote bans
// from it. It makes no system call, and is safe for concurrent use.
type Replica struct {
	host  string
	table *bans.Table
	// pardon hears that another host has lifted a ban of ours.
	pardon   func(netip.Prefix)
	capacity int

	mu   sync.Mutex
	caps Caps
	// records holds everything but our own bans, which are read from the table.
	records map[netip.Prefix]map[key]*record
	count   int
	rates   map[string]*rate.Limiter
	// waiting are the prefixes with a ban that is over its host's rate, or found no room.
	waiting map[netip.Prefix]struct{}
	unsaved map[key]struct{}
	refused uint64
	// lastRefusal says why a record was last left unused.
	lastRefusal string
}

// NewReplica puts the stored records in force. It holds at most capacity records of other hosts.
func NewReplica(now time.Time, host string, caps Caps, capacity int, table *bans.Table, pardon func(netip.Prefix), stored map[string][]byte) (*Replica, error) {
	r := &Replica{
		host: host, table: table, pardon: pardon, capacity: capacity,
		records: map[netip.Prefix]map[key]*record{}, waiting: map[netip.Prefix]struct{}{}, unsaved: map[key]struct{}{},
	}
	for text, value := range stored {
		k, ok := parseKey(text)
		rec, err := decode(value)
		if !ok || err != nil {
			return nil, fmt.Errorf("the stored shared ban %.80q is unreadable", text)
		}
		r.set(k, rec)
	}
	clear(r.unsaved)
	r.SetCaps(now, caps)
	return r, nil
}

// SetCaps judges every record afresh.
func (r *Replica) SetCaps(now time.Time, caps Caps) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.caps, r.rates = caps, map[string]*rate.Limiter{}
	for prefix := range r.records {
		r.settle(now, prefix)
	}
}

// set stores rec, or with nil deletes the key.
func (r *Replica) set(k key, rec *record) {
	at := r.records[k.prefix]
	r.count -= len(at)
	if rec == nil {
		if delete(at, k); len(at) == 0 {
			delete(r.records, k.prefix)
		}
	} else {
		if at == nil {
			at = map[key]*record{}
			r.records[k.prefix] = at
		}
		at[k] = rec
	}
	r.count += len(at)
	r.unsaved[k] = struct{}{}
}

func (r *Replica) refuse(k key, why string) {
	r.refused++
	r.lastRefusal = fmt.Sprintf("%s of %v from %s: %s", k.kind, k.prefix, k.host, why)
}

// receive takes another host's key. A nil value means that it was deleted.
func (r *Replica) receive(now time.Time, k key, value []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.records[k.prefix][k]
	rec := r.read(k, value, old == nil)
	if rec == nil || rec.ended(now) {
		if rec = nil; old == nil {
			return
		}
	} else if old != nil && old.Since.Sub(rec.Since).Abs() <= sameInstant {
		// The same ban again must not get a fresh allowance of time.
		rec.Accepted = old.Accepted
	}
	r.set(k, rec)
	r.settle(now, k.prefix)
}

func (r *Replica) read(k key, value []byte, isNew bool) *record {
	if value == nil || k.kind == revocationKind || slices.Contains(r.caps.Ignored, k.host) && isNew {
		return nil
	}
	rec, err := decode(value)
	switch {
	case err != nil:
		r.refuse(k, err.Error())
	case k.kind == banKind && r.tooWide(k.prefix):
		r.refuse(k, "the prefix is too wide (share.widest_ipv4, share.widest_ipv6)")
	case isNew && r.count >= r.capacity:
		r.refuse(k, "no room (host.remote_bans)")
	default:
		rec.Accepted, rec.Reason = time.Time{}, bans.CleanReason(rec.Reason)
		return rec
	}
	return nil
}

func (r *Replica) tooWide(prefix netip.Prefix) bool {
	if prefix.Addr().Is4() {
		return prefix.Bits() < r.caps.Widest4
	}
	return prefix.Bits() < r.caps.Widest6
}

// keepOnly drops the other hosts' records that the bucket no longer has.
func (r *Replica) keepOnly(now time.Time, present map[key]struct{}) {
	r.dropWhere(now, func(k key, _ *record) bool {
		_, ok := present[k]
		// Forgetting an unban early could bring its ban back to life.
		return !ok && k.kind == banKind
	})
}

// Sweep drops the records that have ended.
func (r *Replica) Sweep(now time.Time) {
	r.dropWhere(now, func(_ key, rec *record) bool { return rec.ended(now) })
}

func (r *Replica) dropWhere(now time.Time, gone func(key, *record) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for prefix, at := range r.records {
		for k, rec := range at {
			if gone(k, rec) {
				r.set(k, nil)
				r.settle(now, prefix)
			}
		}
	}
}

// Retry takes up the bans that have been waiting, as far as their rates now allow.
func (r *Replica) Retry(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, prefix := range slices.Collect(maps.Keys(r.waiting)) {
		r.settle(now, prefix)
	}
}

func (r *Replica) isLifted(prefix netip.Prefix, host string, since time.Time) bool {
	for k, rec := range r.records[prefix] {
		if k.kind != banKind && !slices.Contains(r.caps.Ignored, k.host) && rec.lifts(host, since) {
			return true
		}
	}
	return false
}

// settle makes the table agree with the records of one prefix.
func (r *Replica) settle(now time.Time, prefix netip.Prefix) {
	delete(r.waiting, prefix)
	var current *bans.Ban
	for _, b := range r.table.At(prefix) {
		if b.Origin == bans.Remote {
			current = &b
		} else if shareable(now, &b) && r.isLifted(prefix, r.host, wallClock(now, b.Since)) {
			r.table.Remove([]bans.Ban{b})
			r.pardon(prefix)
		}
	}
	best := r.longestBan(now, prefix)
	switch {
	case best == nil && current != nil:
		r.table.Remove([]bans.Ban{*current})
	case best == nil, current != nil && current.Host == best.Host && current.Reason == best.Reason && current.Expires.Sub(best.Expires).Abs() <= sameInstant:
	case r.table.Put(*best) != nil:
		r.waiting[prefix] = struct{}{}
	}
}

func (r *Replica) longestBan(now time.Time, prefix netip.Prefix) (best *bans.Ban) {
	for k, rec := range r.records[prefix] {
		if k.kind != banKind || slices.Contains(r.caps.Ignored, k.host) || r.tooWide(prefix) || r.isLifted(prefix, k.host, rec.Since) {
			continue
		}
		if rec.Accepted.IsZero() {
			if !r.withinRate(now, k.host) {
				r.waiting[prefix] = struct{}{}
				continue
			}
			rec.Accepted = now.UTC()
			r.unsaved[k] = struct{}{}
		}
		expires := rec.Accepted.Add(r.caps.Longest)
		if rec.ended(expires) {
			expires = rec.Expires
		}
		b := &bans.Ban{
			Prefix: prefix, Origin: bans.Remote, Host: k.host, Reason: rec.Reason,
			Since: bans.Rebase(now, rec.Accepted), Expires: bans.Rebase(now, expires),
		}
		if b.Running(now) && (best == nil || b.Outlasts(best) || !best.Outlasts(b) && b.Host < best.Host) {
			best = b
		}
	}
	return best
}

func (r *Replica) withinRate(now time.Time, host string) bool {
	limiter := r.rates[host]
	if limiter == nil {
		if len(r.rates) == mostHosts {
			return false
		}
		limiter = rate.NewLimiter(rate.Limit(r.caps.PerSecond), r.caps.PerSecond*burstSeconds)
		r.rates[host] = limiter
	}
	return limiter.AllowN(now, 1)
}

// Unsaved returns the records changed since the last call, with nil for a deleted
// one, and a function to call if they could not be saved.
func (r *Replica) Unsaved() (changes map[string][]byte, failed func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	keys := r.unsaved
	r.unsaved, changes = map[key]struct{}{}, make(map[string][]byte, len(keys))
	for k := range keys {
		if changes[k.String()] = nil; r.records[k.prefix][k] != nil {
			changes[k.String()] = r.records[k.prefix][k].encode()
		}
	}
	return changes, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		maps.Copy(r.unsaved, keys)
	}
}

// Usage returns how many bans wait, how many records were refused, and why the last was.
func (r *Replica) Usage() (waiting int, refused uint64, lastRefusal string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.waiting), r.refused, r.lastRefusal
}
