package dht

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// neighbours is how many of the nearest servers an announce is answered with, ties apart.
	neighbours    = 16
	announceLimit = 256 << 10

	// Stock servers score what they refuse, so it is not sent again for this long.
	refusalLife = 24 * time.Hour
	maxRefusals = 8192
)

type refusal struct {
	peer wire.Hash
	kind rpc.Kind
}

type announcement struct {
	Self  *peer.Record   `json:"peer_self"`
	Proof server.Numbers `json:"proof_payload,omitempty"`
}

type announceAnswer struct {
	Self    peer.Record `json:"peer_self"`
	Nearest peer.List   `json:"peers_nearest"`
}

func (o *Overlay) announced(_ context.Context, request *server.Request) ([]byte, error) {
	var heard announcement
	if json.Unmarshal(request.Payload, &heard) != nil || heard.Self == nil {
		return nil, server.Malformed(request.Kind)
	}
	if request.Kind == rpc.AnnounceV2 {
		// A self-signed stock server sends this first, and then AnnounceV1.
		if checkProof(heard.Proof, heard.Self.AddrPort().Addr(), o.Roots, time.Now()) != nil {
			return nil, &rpc.Failure{Message: "the ownership proof is not a trusted certificate for the address"}
		}
	}
	// Anyone can copy a chain, so even a proven address is called before it is believed.
	if request.Stamp.Sponsor == heard.Self.ID {
		o.probes.forgive(heard.Self)
	}
	o.Hear(*heard.Self)

	self := o.Self.Record()
	nearest := o.Table.Nearest(heard.Self.ID, neighbours, self)
	return json.Marshal(announceAnswer{self, nearest[:min(len(nearest), peer.MaxListed)]})
}

// announce tells a peer about us, which also shows whether it is still there.
func (o *Overlay) announce(ctx context.Context, to peer.Record) {
	defer o.Changed()
	answer, err := o.sendAnnounce(ctx, to)
	if rpc.IsRefusal(err) || errors.Is(err, rpc.ErrHeldBack) {
		// It is alive, and the fault may lie with our certificate.
		o.Logger.Debug("announce refused", "peer", to.Address, "error", err)
		o.Table.Greeted(to.ID, time.Now())
		return
	}
	if err != nil {
		if ctx.Err() == nil && o.Table.Failed(to.ID, time.Now()) {
			o.Logger.Debug("peer evicted", "peer", to.Address, "error", err)
			o.lost.add(to, time.Now())
			o.recheckNeighbours(to.ID)
		}
		return
	}
	o.Table.Greeted(to.ID, time.Now())
	if own := answer.Self; own != to && own.ID == to.ID && own.Address == to.Address && o.Table.Check(&own, time.Now()) == nil {
		o.Table.Confirm(own, time.Now())
	}
	for _, record := range answer.Nearest {
		o.Hear(record)
	}
}

// sendAnnounce sends only what can pass, since stock servers score a refusal. If nothing can, it pings.
func (o *Overlay) sendAnnounce(ctx context.Context, to peer.Record) (answer announceAnswer, err error) {
	self, target := o.Self.Record(), rpc.TargetOf(to)
	if o.Caller.Dialects.Of(to.ID).Version == 0 {
		if _, _, err := o.Caller.Ping(ctx, target); err != nil && !rpc.IsRefusal(err) {
			return answer, err
		}
	}
	for _, kind := range []rpc.Kind{rpc.AnnounceV2, rpc.AnnounceV1} {
		said := announcement{Self: &self}
		if refused, _ := o.refused.GetIfPresent(refusal{to.ID, kind}); refused || o.Leaving() {
			continue
		}
		if kind == rpc.AnnounceV2 {
			if said.Proof = o.Proof(); said.Proof == nil {
				continue
			}
		} else if o.Caller.Dialects.Of(to.ID).NewerStock() {
			continue
		}
		request := rpc.Request{Kind: kind, Payload: wire.JSON(said), Limit: announceLimit}
		if answer, _, err = rpc.Ask(ctx, o.Caller, target, request, wire.ParseJSON[announceAnswer]); !rpc.IsRefusal(err) {
			return answer, err
		}
		o.refused.Set(refusal{to.ID, kind}, true)
	}
	if err == nil {
		answer.Self, _, err = o.Caller.Ping(ctx, target)
	}
	return answer, err
}

// Proof returns what an AnnounceV2 needs, or nil unless our certificate is trusted for our address.
func (o *Overlay) Proof() []byte {
	if o.Chain == nil {
		return nil
	}
	self, proof := o.Self.Record(), encodeProof(o.Chain())
	if checkProof(proof, self.AddrPort().Addr(), o.Roots, time.Now()) != nil {
		return nil
	}
	return proof
}
