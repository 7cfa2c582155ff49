package admin

import (
	"cmp"
	"container/heap"
	"encoding/json"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

// mostListedRows bounds the memory that one answer takes.
const mostListedRows = 250_000

// banOrders break their ties by address. Each puts last what a terminal should leave in view.
var banOrders = map[string]func(a, b *bans.Ban) int{
	"address": func(_, _ *bans.Ban) int { return 0 },
	"age":     func(a, b *bans.Ban) int { return a.Since.Compare(b.Since) },
	"dropped": func(a, b *bans.Ban) int { return cmp.Compare(a.Effect.Dropped, b.Effect.Dropped) },
	"left": func(a, b *bans.Ban) int {
		if a.Expires.IsZero() || b.Expires.IsZero() {
			return b.Expires.Compare(a.Expires)
		}
		return a.Expires.Compare(b.Expires)
	},
}

// banQueue gives the first rows of a long table before the rest are sorted.
type banQueue struct {
	bans  []*bans.Ban
	order func(a, b *bans.Ban) int
}

func (q *banQueue) Len() int      { return len(q.bans) }
func (q *banQueue) Swap(i, j int) { q.bans[i], q.bans[j] = q.bans[j], q.bans[i] }
func (q *banQueue) Push(b any)    { q.bans = append(q.bans, b.(*bans.Ban)) }

func (q *banQueue) Less(i, j int) bool {
	if order := q.order(q.bans[i], q.bans[j]); order != 0 {
		return order < 0
	}
	return byAddress(q.bans[i], q.bans[j]) < 0
}

func (q *banQueue) Pop() any {
	last := q.bans[len(q.bans)-1]
	q.bans = q.bans[:len(q.bans)-1]
	return last
}

// selectBans includes the block lists only if the filter asks for them, or names a prefix.
func (a *Admin) selectBans(now time.Time, r *http.Request) (*banQueue, error) {
	var within netip.Prefix
	if err := within.UnmarshalText([]byte(r.FormValue("within"))); err != nil {
		return nil, refusal{err}
	}
	f, err := newBanFilter(within, r.FormValue("origin"))
	queue, countries, networks := &banQueue{order: banOrders[cmp.Or(r.FormValue("sort"), "address")]}, r.Form["country"], r.Form["asn"]
	switch {
	case err != nil:
		return nil, err
	case queue.order == nil:
		return nil, refusef("unknown order %.40q", r.FormValue("sort"))
	case len(countries)+len(networks) > 0 && a.atlas.Empty():
		return nil, refusef("countries and networks are unknown: no file of geo.files is in use")
	}
	a.countDrops(now)
	found := a.Table.All()
	if f != (banFilter{}) && f.matchesMaker(&bans.Ban{Origin: bans.List}) {
		listed, ok := a.Table.ListedWithin(now, f.within, mostListedRows)
		if !ok {
			return nil, refusef("more than %d list entries match: ask for a narrower prefix, or another origin", mostListedRows)
		}
		for i := range listed {
			listed[i].Effect = a.effects.ofBan(now, &listed[i])
		}
		found = append(found, listed...)
	}
	placed := func(b *bans.Ban) bool {
		place := a.place(b.Prefix)
		return (countries == nil || slices.Contains(countries, place.Country)) && (networks == nil || slices.Contains(networks, strconv.Itoa(int(place.ASN))))
	}
	for i := range found {
		if b := &found[i]; b.Running(now) && f.matches(b) && (len(countries)+len(networks) == 0 || placed(b)) {
			queue.bans = append(queue.bans, b)
		}
	}
	heap.Init(queue)
	return queue, nil
}

func (a *Admin) serveBans(w http.ResponseWriter, r *http.Request) {
	now := time.Now()
	queue, err := a.selectBans(now, r)
	if err != nil {
		fail(w, err)
		return
	}
	defer unhurried(w, r)()
	w.Header().Set("Content-Type", "application/json")
	// Writes fail only if the caller has gone.
	_, _ = io.WriteString(w, "[")
	for encoder := json.NewEncoder(w); queue.Len() > 0 && encoder.Encode(a.banRow(now, heap.Pop(queue).(*bans.Ban))) == nil && queue.Len() > 0; {
		_, _ = io.WriteString(w, ",")
	}
	_, _ = io.WriteString(w, "]\n")
}
