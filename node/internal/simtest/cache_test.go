package simtest

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/agent"
	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func (w *world) hotBucketSpreadsAndContracts() {
	const crowd, warming, passes = 60, 5, 10
	tag, l := w.tag(w.untied)
	id, responsible := w.post(w.anyClient(), tag)[1].id, w.responsible(l)

	var asked atomic.Int64 // gets that the responsible hosts answered
	w.net.Watch(func(_, to netip.AddrPort, request []byte, _ *server.Outcome) {
		if rpc.Kind(binary.LittleEndian.Uint16(request[2:])) == rpc.GetPostBundle &&
			slices.ContainsFunc(responsible, func(h host) bool { return h.Target.Address == to }) {
			asked.Add(1)
		}
	})
	defer w.net.Watch(nil)
	// A pass outlasts a client's own copy, so every read is a walk.
	pass := func(readers []*agent.Agent) (reaching int) {
		for _, reader := range readers {
			before := asked.Load()
			if !slices.Contains(w.read(reader, l), id) {
				w.Fatal("a reader of the hot bucket misses its post")
			}
			if asked.Load() > before {
				reaching++
			}
			time.Sleep(35 * time.Second / crowd)
		}
		return reaching
	}
	readers := make([]*agent.Agent, crowd)
	for i := range readers {
		readers[i] = w.anyClient()
	}
	w.equal("cold reads that reach a responsible host", pass(readers[:3]), 3)

	// Each read moves a reader's start one ring out, so the caches take a few passes to spread.
	for range warming {
		pass(readers)
	}
	// Every cached copy expires in this time, and fetching it again counts.
	var reaching, most, farthest int
	for range passes {
		reaching += pass(readers)
		caches, rings := w.caches(l, responsible)
		most, farthest = max(most, caches), max(farthest, rings)
	}
	spared := 100 - 100*float64(reaching)/(crowd*passes)
	w.Logf("hot bucket: %.0f%% of %d reads spared the responsible hosts; up to %d caches, %d rings out", spared, crowd*passes, most, farthest)
	if spared < 80 || farthest < 2 {
		w.Error("the caches did not spread far enough")
	}

	time.Sleep(30 * time.Minute)
	caches, _ := w.caches(l, responsible)
	w.equal("caches once the crowd has left", caches, 0)
	w.equal("late reads that reach a responsible host", pass(readers[:3]), 3)
}

// caches counts the other hosts that cache bundles, and how many bits the farthest is beyond the responsible ones.
func (w *world) caches(l bucket.Location, responsible []host) (count, rings int) {
	edge := wire.Agreement(responsible[copies-1].Target.ID, l.ID)
	for _, h := range w.hosts {
		if h.Keeper.PostCache.Stats().Bytes > 0 && !slices.Contains(responsible, h) {
			count, rings = count+1, max(rings, edge-wire.Agreement(h.Target.ID, l.ID))
		}
	}
	return count, rings
}
