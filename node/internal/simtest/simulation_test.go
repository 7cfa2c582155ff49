package simtest

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/agent"
	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/member"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// The scenarios share one network, since forming it costs more than any of them.
func TestReadersAlone(t *testing.T) {
	needLong(t)
	// With repair off, this shows what readers do by themselves.
	simulate(t, size, Options{Config: member.Config{Round: round, NoRepair: true}, Quota: quota}, func(w *world) {
		began := time.Now()
		w.eachPostHasThreeCopies()
		w.feedbackConvergesOnTheMaximum()
		w.hotBucketSpreadsAndContracts()
		w.busyAuthorSpreads()
		w.oldContentLeaves()
		w.replacementHeals()
		w.partitionHeals()
		w.Logf("virtual time: %v", time.Since(began).Round(time.Minute))
	})
}

func (w *world) eachPostHasThreeCopies() {
	for i := range 20 {
		for _, p := range w.post(w.anyClient(), fmt.Sprintf("hello #topic%d", i)) {
			w.equal("copies in the network", len(w.holders(w.hosts, p)), copies)
			w.equal("copies on responsible hosts", len(w.holders(w.responsible(p.location), p)), copies)
		}
	}
}

// Each voter reaches only one of the three hosts, so they come to disagree.
func (w *world) feedbackConvergesOnTheMaximum() {
	tag, l := w.tag(w.untied)
	id := w.post(w.anyClient(), tag)[1].id
	responsible, best := w.responsible(l), post.BestFeedback{}
	for i, h := range responsible {
		// Every host has the best vote of one type, and a poorer one of the others.
		for kind := range responsible {
			bits := uint8(1 + i)
			if kind == i {
				bits = 7
			}
			vote := voteWorth(post.FeedbackKey{Post: id, Type: uint8(1 + kind)}, bits)
			best.Merge(vote)
			w.vote(h, l, vote)
		}
	}
	agreeing := func() (count int) {
		for _, h := range responsible {
			votes, _, err := h.Keeper.Store.Feedback(l.ID)
			if nodetest.Must(w, err); slices.Equal(votes, best.Sorted()) {
				count++
			}
		}
		return count
	}
	w.equal("hosts with the best votes before a read", agreeing(), 0)

	reader := w.anyClient()
	seen, err := reader.Feedback(w.Context(), l)
	if nodetest.Must(w, err); !slices.Equal(seen.Sorted(), best.Sorted()) {
		w.Errorf("a reader sees the votes %v, want %v", seen, best)
	}
	nodetest.Must(w, reader.Wait(w.Context()))
	w.equal("hosts with the best votes after a read", agreeing(), copies)
}

func (w *world) busyAuthorSpreads() {
	const posts = 200
	author, buckets, holders := w.anyClient(), map[wire.Hash]int{}, map[host]bool{}
	var month bucket.Location
	for i := range posts {
		p := w.post(author, fmt.Sprint("post ", i))[0]
		if i == 0 {
			month = p.location
		}
		buckets[p.location.ID]++
		held := w.holders(w.responsible(p.location), p)
		if len(held) < copies {
			w.Errorf("post %d of a busy author has %d copies", i, len(held))
		}
		for _, h := range held {
			holders[h] = true
		}
		time.Sleep(10 * time.Second)
	}
	w.Logf("busy author: %d posts in %d buckets on %d hosts", posts, len(buckets), len(holders))
	if len(buckets) < 8 || len(holders) < 15 {
		w.Error("the posts did not spread")
	}
	w.equal("posts of a busy author that a reader finds", len(w.read(w.anyClient(), month)), posts)
}

func (w *world) oldContentLeaves() {
	oldTag, old := w.tag(w.untied)
	responsible := w.responsible(old)
	alongside := func(l bucket.Location) bool {
		return wire.Agreement(l.ID, old.ID) >= 8 && sameHosts(w.responsible(l), responsible)
	}
	readTag, _ := w.tag(alongside)
	stillRead, unread := w.post(w.anyClient(), readTag)[1], w.post(w.anyClient(), oldTag)[1]

	var newest published
	for range 10 {
		time.Sleep(time.Minute)
		w.read(w.anyClient(), stillRead.location)
		tag, _ := w.tag(alongside)
		noise := make([]byte, quota/8)
		rand.Read(noise)
		newest = w.post(w.anyClient(), tag+" "+hex.EncodeToString(noise))[1]
	}
	w.equal("copies of an old post that no one reads", len(w.holders(responsible, unread)), 0)
	w.equal("copies of an older post that is still read", len(w.holders(responsible, stillRead)), copies)
	w.equal("copies of the newest post", len(w.holders(responsible, newest)), copies)
	for _, h := range w.hosts {
		usage, err := h.Keeper.Store.Usage()
		if nodetest.Must(w, err); usage.Bytes > quota {
			w.Errorf("a host stores %d bytes, over its quota", usage.Bytes)
		}
	}
}

func sameHosts(a, b []host) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(h host) bool { return !slices.Contains(b, h) })
}

func (w *world) partitionHeals() {
	side := func(a netip.AddrPort) byte { return a.Addr().As4()[3] % 2 }
	split := func(l bucket.Location) bool {
		r := w.responsible(l)
		return len(r) == copies && slices.ContainsFunc(r, func(h host) bool { return side(h.Target.Address) != side(r[0].Target.Address) })
	}
	tags := map[bucket.Location]string{}
	for range 20 {
		tag, l := w.tag(split)
		tags[l] = tag
	}
	var halves [2][]host
	for _, h := range w.hosts {
		halves[side(h.Target.Address)] = append(halves[side(h.Target.Address)], h)
	}

	w.net.Partition(func(from, to netip.AddrPort) bool { return side(from) == side(to) })
	locations := settle(w, "the split", slices.Collect(maps.Keys(tags)), 2, func(l bucket.Location) bool {
		return routed(halves[0], l) && routed(halves[1], l)
	})[:2]
	var posts []published
	for _, half := range halves {
		for _, p := range w.post(w.authorIn(half), tags[locations[0]]+" "+tags[locations[1]])[1:] {
			w.equal("copies in the author's half", len(w.holders(half, p)), copies)
			w.equal("copies in both halves", len(w.holders(w.hosts, p)), copies)
			posts = append(posts, p)
		}
	}
	w.net.Partition(nil)
	settle(w, "the reunion", locations, len(locations), func(l bucket.Location) bool { return routed(w.hosts, l) })
	for _, p := range posts {
		if !slices.Contains(w.read(w.anyClient(), p.location), p.id) {
			w.Error("a post from one half is not found after the reunion")
		}
		w.equal("copies on responsible hosts after one read", len(w.holders(w.responsible(p.location), p)), copies)
	}
}

// authorIn finds a user whose own timeline that half can take.
func (w *world) authorIn(half []host) *agent.Agent {
	for {
		author := w.client(half[0])
		id, err := author.ID()
		if nodetest.Must(w, err); routed(half, ThisMonth(bucket.User, id)) {
			return author
		}
	}
}

// A post can be healed only while a host that stores it is still one of its keepers.
func (w *world) replacementHeals() {
	var posts []published
	for i := range 4 {
		text := []byte("before the change")
		for j := range 10 {
			text = fmt.Appendf(text, " #change%d%d", i, j)
		}
		posts = append(posts, w.post(w.anyClient(), string(text))[1:]...)
	}
	replaced := (len(w.hosts) + 2) / 3
	w.kill(w.hosts[:replaced]...)
	w.grow(replaced)
	posts = settle(w, "the replacement", posts, len(posts)*3/4, func(p published) bool { return routed(w.hosts, p.location) })

	var whole, healed, lost int
	for _, p := range posts {
		keepers := w.responsible(p.location)[:copies]
		before := len(w.holders(keepers, p))
		found := slices.Contains(w.read(w.anyClient(), p.location), p.id)
		switch after := len(w.holders(keepers, p)); {
		case found && before == copies:
			whole++
		case found && after == copies:
			healed++
		case !found && before == 0:
			lost++
		default:
			w.Errorf("%d keepers held a post before a read, and %d after; found: %v", before, after, found)
		}
	}
	w.Logf("a third replaced at once: %d posts untouched, %d healed, %d not found", whole, healed, lost)
	if healed < len(posts)/2 {
		w.Error("too few posts were healed")
	}
}
