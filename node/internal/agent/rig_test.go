package agent

import (
	"context"
	"encoding/binary"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/member"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/post/markup"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/simtest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// rig is a network of real servers, whose answers to clients a test may alter.
type rig struct {
	*testing.T
	net   *simtest.Network
	hosts []*simtest.Host

	mu     sync.Mutex
	calls  map[rpc.Kind]int
	stock  bool // no server waives pacing
	tamper func(host *simtest.Host, kind rpc.Kind, payload []byte) []byte
}

func simulate(t *testing.T, servers int, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.UnixMilli(int64(bucket.Month) * 400))) // so that no bucket ends early
		r := &rig{T: t, net: simtest.New(t), calls: map[rpc.Kind]int{}}
		r.grow(servers)
		test(r)
	})
}

func (r *rig) grow(servers int) {
	for range servers {
		r.hosts = append(r.hosts, r.net.Start(simtest.Options{Config: member.Config{Seeds: r.seeds(), NoRepair: true}}))
		time.Sleep(time.Second)
	}
	time.Sleep(3 * time.Minute)
}

func (r *rig) seeds() []netip.AddrPort {
	if len(r.hosts) == 0 {
		return nil
	}
	return []netip.AddrPort{r.hosts[0].Target.Address}
}

func (r *rig) agent() *Agent { return r.agentIn("") }

func (r *rig) agentIn(dir string) *Agent {
	a, err := New(Config{Network: "dev", Transport: r, Bootstrap: r.seeds(), Dir: dir, Effort: 512})
	nodetest.Must(r, err)
	r.Cleanup(func() { nodetest.Must(r, a.Close()) })
	return a
}

func (r *rig) Exchange(ctx context.Context, to netip.AddrPort, request []byte, limit int) ([]byte, bool, error) {
	kind := rpc.Kind(binary.LittleEndian.Uint16(request[2:]))
	answer, _, err := r.net.From(netip.AddrPort{}).Exchange(ctx, to, request, limit)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calls[kind]++; err != nil || r.tamper == nil {
		return answer, err == nil && !r.stock, err
	}
	response := must(rpc.ParseResponse(answer))
	if response.Compressed {
		response.Payload, response.Compressed = must(wire.Expand(response.Payload, limit)), false
	}
	host := r.hosts[slices.IndexFunc(r.hosts, func(h *simtest.Host) bool { return h.Target.Address == to })]
	response.Payload = r.tamper(host, response.Kind, response.Payload)
	return response.Bytes(), !r.stock, nil
}

// count returns the calls of that kind since it was last asked.
func (r *rig) count(kind rpc.Kind) int {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	defer delete(r.calls, kind)
	return r.calls[kind]
}

func (r *rig) post(a *Agent, text string) (*post.Post, []Placement) {
	r.Helper()
	time.Sleep(time.Millisecond)
	p, placements, err := a.Post(r.Context(), markup.HTML(text))
	nodetest.Must(r, err)
	return p, placements
}

func (r *rig) read(a *Agent, l bucket.Location) (bodies []string) {
	r.Helper()
	for entry, err := range a.Read(r.Context(), l.Type, l.Base, time.UnixMilli(int64(l.Start))) {
		nodetest.Must(r, err)
		bodies = append(bodies, markup.Text(entry.HTML))
	}
	nodetest.Must(r, a.Wait(r.Context()))
	return bodies
}

func (r *rig) want(got []string, want ...string) {
	r.Helper()
	if !slices.Equal(got, want) {
		r.Errorf("got %q, want %q", got, want)
	}
}

func (r *rig) equal(what string, got, want int) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %d, want %d", what, got, want)
	}
}

func (r *rig) holders(l bucket.Location, posts int) (count int) {
	for _, h := range r.hosts {
		if len(must(h.Keeper.Store.Bundle(l.ID, time.Now())).Posts) == posts {
			count++
		}
	}
	return count
}

func tagged(tag string) bucket.Location {
	return bucket.At(bucket.Hashtag, bucket.HashtagID(tag), bucket.Month, wire.MillisOf(time.Now()))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
