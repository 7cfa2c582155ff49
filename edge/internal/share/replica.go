package share

import (
	"bytes"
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
	// Retry looks at this many waiting bans beyond what the rates could let in, however long the queue.
	extraRetries = 1000
	// Another process with our name is reported until it has missed a few heartbeats.
	duplicateMemory = 3 * refreshEvery
)

// Caps limit what another host's bans and unbans can do here.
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
	pardon func(netip.Prefix)

	mu   sync.Mutex
	caps Caps
	// records holds everything but our own bans, which are read from the table.
	records              map[netip.Prefix]map[key]*record
	banQuota, unbanQuota quota
	rates                map[string]*rate.Limiter
	// waiting are the prefixes with a ban that is over its host's rate, found no room, or would hit someone who is spared.
	waiting map[netip.Prefix]struct{}
	unsaved map[key]struct{}
	refused uint64
	// lastRefusal says why a record was last left unused.
	lastRefusal string
	// observing withholds our automatic bans, since their limits are only being tried out.
	observing bool
	// duplicateSeen is when another process last wrote under our name.
	duplicateSeen time.Time
}

// NewReplica puts the stored records in force. It holds at most capacity bans of other hosts, and twice as many unbans.
func NewReplica(now time.Time, host string, caps Caps, capacity int, table *bans.Table, pardon func(netip.Prefix), stored map[string][]byte) (*Replica, error) {
	r := &Replica{
		host: host, table: table, pardon: pardon, banQuota: newQuota(capacity), unbanQuota: newQuota(2 * capacity),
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
	for prefix, at := range r.records {
		for k := range at {
			if r.ignores(k.host) {
				r.set(k, nil)
			}
		}
		r.settle(now, prefix)
	}
}

// ignores leaves out our own name, so that one list of ignored hosts can serve a whole fleet.
func (r *Replica) ignores(host string) bool {
	return host != r.host && slices.Contains(r.caps.Ignored, host)
}

func (r *Replica) quotaFor(k key) *quota {
	if k.kind == banKind {
		return &r.banQuota
	}
	return &r.unbanQuota
}

// set stores rec, or with nil deletes the key.
func (r *Replica) set(k key, rec *record) {
	at := r.records[k.prefix]
	before := len(at)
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
	r.quotaFor(k).add(k.host, len(at)-before)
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
	r.take(now, k, value)
	r.settle(now, k.prefix)
}

// stage is receive without the effect on the table, which waits for keepOnly. It reports whether the key is now held.
func (r *Replica) stage(now time.Time, k key, value []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	// keepOnly will not come to a prefix that has no records left.
	if r.take(now, k, value); r.records[k.prefix] == nil {
		r.settle(now, k.prefix)
	}
	return r.records[k.prefix][k] != nil
}

func (r *Replica) take(now time.Time, k key, value []byte) {
	old := r.records[k.prefix][k]
	rec := r.read(now, k, value, old == nil)
	switch {
	case rec == nil && (old == nil || k.kind != banKind):
		// An unban outlives its key, which a host that has lost its state deletes.
		return
	case rec != nil && old != nil && old.Since.Sub(rec.Since).Abs() <= sameInstant:
		// The same ban again must not get a fresh allowance of time.
		if rec.Accepted = old.Accepted; bytes.Equal(rec.encode(), old.encode()) {
			return
		}
	}
	r.set(k, rec)
}

func (r *Replica) read(now time.Time, k key, value []byte, isNew bool) *record {
	if value == nil || k.kind == revocationKind || r.ignores(k.host) {
		return nil
	}
	rec, err := decodeTheirs(now, k.kind, value)
	switch {
	case err != nil:
		r.refuse(k, err.Error())
	case rec.ended(now):
	case k.kind == banKind && r.tooWide(k.prefix):
		r.refuse(k, "the prefix is too wide (share.widest_ipv4, share.widest_ipv6)")
	case isNew && !r.quotaFor(k).admits(k.host):
		r.refuse(k, "no room (host.remote_bans)")
	default:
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

// keepOnly drops the other hosts' bans that the bucket no longer has, and puts the rest in force.
func (r *Replica) keepOnly(now time.Time, present map[key]struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for prefix, at := range r.records {
		for k := range at {
			// Forgetting an unban early could bring its ban back to life.
			if _, ok := present[k]; !ok && k.kind == banKind {
				r.set(k, nil)
			}
		}
		r.settle(now, prefix)
	}
}

// Sweep drops the records that have ended, and the rates of hosts that have gone quiet.
func (r *Replica) Sweep(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for prefix, at := range r.records {
		for k, rec := range at {
			if rec.ended(now) && !liftsAny(now, rec, at) {
				r.set(k, nil)
				r.settle(now, prefix)
			}
		}
	}
	maps.DeleteFunc(r.rates, func(_ string, l *rate.Limiter) bool { return l.TokensAt(now) >= float64(l.Burst()) })
}

// liftsAny reports whether unban still holds down one of these records.
func liftsAny(now time.Time, unban *record, records map[key]*record) bool {
	for k, rec := range records {
		if k.kind == banKind && !rec.ended(now) && unban.lifts(k.host, rec.Since) {
			return true
		}
	}
	return false
}

// Retry takes up the bans that have been waiting, as far as their rates now allow. Call it every second.
func (r *Replica) Retry(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	most := extraRetries + r.caps.PerSecond*len(r.rates)
	var some []netip.Prefix
	for prefix := range r.waiting {
		if some = append(some, prefix); len(some) == most {
			break
		}
	}
	for _, prefix := range some {
		r.settle(now, prefix)
	}
}

// Review makes the table agree with the records again, after a remote ban was removed from it.
func (r *Replica) Review(now time.Time, prefix netip.Prefix) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.settle(now, prefix)
}

func (r *Replica) isLifted(prefix netip.Prefix, host string, since time.Time) bool {
	for _, rec := range r.records[prefix] {
		if rec.lifts(host, since) {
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
		} else if shareable(now, &b) && r.isLifted(prefix, r.host, startOf(&b)) {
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
		if k.kind != banKind || r.tooWide(prefix) || r.isLifted(prefix, k.host, rec.Since) {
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
		if rec.Accepted.Sub(now) > time.Minute {
			// The clock has been set back, which must not lengthen the cap.
			rec.Accepted = now.UTC()
			r.unsaved[k] = struct{}{}
		}
		expires := rec.endBy(rec.Accepted.Add(r.caps.Longest))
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

func (r *Replica) meetTwin(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.duplicateSeen = now
}

// CheckName fails while another host uses our name.
func (r *Replica) CheckName(now time.Time) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.duplicateSeen) > duplicateMemory {
		return nil
	}
	return fmt.Errorf("another host also shares bans as %s, so each misses and erases the other's: give each its own share.name", r.host)
}

// Usage returns how many bans wait, how many records were refused, and why the last was.
func (r *Replica) Usage() (waiting int, refused uint64, lastRefusal string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.waiting), r.refused, r.lastRefusal
}
