package rank

import (
	"cmp"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"
)

const (
	maxPreferred = 20
	// churnShare of the preferred servers give way at each renewal.
	churnShare = 0.2
	// trials is how many fetches a newly drawn server gets to show its worth.
	trials = 3
)

// Churn renews the preferred servers, if that is due. The worst give way to a
// random draw, so that a lucky or patient few cannot hold their places for good.
func (b *Book) Churn(known func() []Peer) {
	if !b.churnDue() {
		return
	}
	peers := known()
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })

	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	peers = slices.DeleteFunc(peers, func(p Peer) bool { return b.peek(p.ID).demoted(now) })
	incumbents := b.incumbents(peers)
	places := int(math.Ceil(churnShare * float64(len(incumbents))))
	for _, h := range b.peers {
		h.Preferred, h.Trials = false, 0
	}
	taken := map[netip.Prefix]bool{}
	for _, p := range incumbents[:len(incumbents)-places] {
		b.peek(p.ID).Preferred, taken[p.subnet()] = true, true
	}

	// The draw is among subnets, so that crowding one gains nothing.
	var draw []Peer
	for _, p := range peers {
		if !taken[p.subnet()] && !slices.Contains(incumbents, p) {
			draw, taken[p.subnet()] = append(draw, p), true
		}
	}
	for _, i := range last(rand.Perm(len(draw)), places) {
		h := b.touch(draw[i].ID)
		h.Preferred, h.Trials = true, trials
	}
}

func (b *Book) churnDue() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if b.churnedAt.IsZero() || b.churnedAt.After(now) {
		b.churnedAt = now
	}
	if b.Off || now.Sub(b.churnedAt) < b.ChurnEvery {
		return false
	}
	b.churnedAt = now
	return true
}

// incumbents returns the preferred servers, best first, with any free places
// given to the best of the others that have been measured.
func (b *Book) incumbents(peers []Peer) []Peer {
	now := time.Now()
	byPrice := func(x, y Peer) int {
		return cmp.Compare(b.price(b.peek(x.ID), UsualSize, now), b.price(b.peek(y.ID), UsualSize, now))
	}
	var preferred, others []Peer
	for _, p := range peers {
		if h := b.peek(p.ID); h.Preferred {
			preferred = append(preferred, p)
		} else if h.Fetches > 0 {
			others = append(others, p)
		}
	}
	slices.SortFunc(others, byPrice)
	all := slices.Concat(preferred, others)
	return slices.SortedFunc(slices.Values(all[:min(len(all), maxPreferred)]), byPrice)
}
