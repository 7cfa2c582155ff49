package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/ledger"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var errNoBootstrap = errors.New("no bootstrap server answered")

// savedPeers holds for one set of bootstrap servers, so that separate private
// networks never mix.
type savedPeers struct {
	Bootstrap []netip.AddrPort `json:"bootstrap"`
	Peers     []Peer           `json:"peers"`
}

func (a *Agent) seeds() []netip.AddrPort {
	return slices.SortedFunc(slices.Values(a.config.Bootstrap), netip.AddrPort.Compare)
}

func (a *Agent) restorePeers() error {
	return errors.Join(a.savedPeers.Update(a.mergeSaved), a.ranks.Sync(a.dir), a.syncRadii())
}

func (a *Agent) rankedPeers() (peers []rank.Peer) {
	for _, p := range a.roster.Peers() {
		peers = append(peers, p.Ranked())
	}
	return peers
}

func (a *Agent) mergeSaved(saved *savedPeers) {
	if !slices.Equal(saved.Bootstrap, a.seeds()) {
		return
	}
	for _, p := range saved.Peers {
		if slices.Contains(saved.Bootstrap, p.Address) && !a.roster.Ignores(&p) {
			a.roster.Confirm(p)
		} else {
			a.roster.Offer(p.Record)
		}
	}
}

// savePeers keeps what other runs have saved meanwhile.
func (a *Agent) savePeers() error {
	if len(a.roster.Peers()) == 0 {
		return nil
	}
	return errors.Join(a.ranks.Sync(a.dir), a.syncRadii(), a.savedPeers.Update(func(saved *savedPeers) {
		a.mergeSaved(saved)
		*saved = savedPeers{Bootstrap: a.seeds()}
		for _, p := range a.roster.Peers() {
			saved.Peers = append(saved.Peers, *p)
		}
	}))
}

// join asks the bootstrap servers for peers, until one answers.
func (a *Agent) join(ctx context.Context) error {
	before := len(a.roster.Peers())
	release, err := a.joining.take(ctx, true)
	if err != nil {
		return err
	}
	defer release()
	if len(a.roster.Peers()) > before {
		return nil
	}
	failures := []error{errNoBootstrap}
	seeds, err := rpc.Seeds(ctx, a.config.Bootstrap, a.config.Seeds)
	failures = append(failures, err)
	for _, seed := range seeds {
		err := a.joinAt(ctx, seed)
		if err == nil {
			return nil
		}
		failures = append(failures, fmt.Errorf("%v: %w", seed, explain(err)))
	}
	return errors.Join(failures...)
}

func (a *Agent) joinAt(ctx context.Context, seed netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	target, records, err := a.caller.Bootstrap(ctx, seed)
	if err != nil {
		return err
	}
	a.roster.Offer(records...)
	if i := slices.IndexFunc(records, func(r peer.Record) bool { return r.ID == target.ID }); i >= 0 {
		a.roster.Confirm(Peer{Record: records[i], Address: seed})
	}
	if len(a.roster.Peers()) == 0 {
		return errors.New("it named no usable server")
	}
	return nil
}

// Ping asks the server at address who it is. A ping's work is bound to the
// server's key, so the first one is preceded by a Bootstrap call to learn it.
func (a *Agent) Ping(ctx context.Context, address netip.AddrPort) (record peer.Record, rtt time.Duration, protocol string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	target, known := a.servers.GetIfPresent(address)
	if !known {
		if target, _, err = a.caller.Bootstrap(ctx, address); err != nil {
			return record, 0, "", explain(err)
		}
		a.servers.Set(address, target)
	}
	watch := new(rank.Watch)
	if record, rtt, err = a.caller.Ping(rank.WithWatch(ctx, watch), target); err != nil {
		// The server may have a new key, and work for its old one counts as abuse.
		a.servers.Invalidate(address)
	}
	return record, rtt, watch.Transfer().Protocol, explain(err)
}

// explain adds the likely causes of a refused envelope, since stock servers give none.
func explain(err error) error {
	if errors.Is(err, rpc.StatusError(http.StatusBadRequest)) {
		return fmt.Errorf("%w: check that it is on the same network, and that both clocks are right", err)
	}
	return err
}

// savedRadii lets a command start where the last one found the caches.
type savedRadii struct {
	Posts    map[wire.Hash]radius `json:"posts"`
	Feedback map[wire.Hash]radius `json:"feedback"`
}

func (a *Agent) syncRadii() error {
	return ledger.Expendable[savedRadii](a.dir, "radius", 1).Update(func(saved *savedRadii) {
		saved.Posts, saved.Feedback = a.posts.mergeRadii(saved.Posts), a.feedback.mergeRadii(saved.Feedback)
	})
}

// mergeRadii takes in the saved ones that are newer, and returns all that still hold.
func (s *readCache[T]) mergeRadii(saved map[wire.Hash]radius) map[wire.Hash]radius {
	for location, r := range saved {
		if held, _ := s.radius.GetIfPresent(location); r.Until.After(held.Until) {
			s.radius.Set(location, r)
		}
	}
	all := maps.Collect(s.radius.All())
	maps.DeleteFunc(all, func(_ wire.Hash, r radius) bool {
		return time.Until(r.Until) <= 0 || time.Until(r.Until) > s.radiusLife
	})
	return all
}
