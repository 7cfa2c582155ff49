package dht

import (
	"context"
	"encoding/json"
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
)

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
	o.Hear(*heard.Self)

	self := o.Self.Record()
	nearest := o.Table.Nearest(heard.Self.ID, neighbours, self)
	return json.Marshal(announceAnswer{self, nearest[:min(len(nearest), peer.MaxListed)]})
}

// announce tells a peer about us, which also shows whether it is still there.
func (o *Overlay) announce(ctx context.Context, to peer.Record) {
	answer, err := o.sendAnnounce(ctx, to)
	if rpc.IsRefusal(err) {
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

// sendAnnounce offers a proof only if it can pass, since stock servers score a refusal.
func (o *Overlay) sendAnnounce(ctx context.Context, to peer.Record) (announceAnswer, error) {
	self := o.Self.Record()
	send := func(kind rpc.Kind, proof []byte) (announceAnswer, error) {
		request := rpc.Request{Kind: kind, Payload: wire.JSON(announcement{Self: &self, Proof: proof}), Limit: announceLimit}
		answer, _, err := rpc.Ask(ctx, o.Caller, rpc.TargetOf(to), request, wire.ParseJSON[announceAnswer])
		return answer, err
	}
	if o.Chain != nil {
		if proof := encodeProof(o.Chain()); checkProof(proof, self.AddrPort().Addr(), o.Roots, time.Now()) == nil {
			if answer, err := send(rpc.AnnounceV2, proof); !rpc.IsRefusal(err) {
				return answer, err
			}
		}
	}
	return send(rpc.AnnounceV1, nil)
}
