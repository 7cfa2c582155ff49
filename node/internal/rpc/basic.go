package rpc

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// BootstrapPeers is the most records that a Bootstrap answer holds.
const BootstrapPeers = peer.MaxListed

const (
	pingLimit      = 16 << 10
	bootstrapLimit = 128 << 10
)

// Failure is the payload of an error response.
type Failure struct {
	Code    uint16 `json:"code"`
	Message string `json:"message"`
}

// Error quotes and shortens the message, which is a stranger's text.
func (f *Failure) Error() string { return fmt.Sprintf("server refused: %.200q", f.Message) }

// IsRefusal reports whether err is a signed error response, which only a working server sends.
func IsRefusal(err error) bool { return errors.As(err, new(*Failure)) }

// PingAnswer is the payload of a Ping response.
type PingAnswer struct {
	Peer peer.Record `json:"peer"`
}

// BootstrapAnswer is the payload of a Bootstrap response.
type BootstrapAnswer struct {
	Peers peer.List `json:"peers_random"`
}

// Ping returns the server's own record, verified, and the round-trip time.
func (c *Caller) Ping(ctx context.Context, to Target) (peer.Record, time.Duration, error) {
	answer, reply, err := Ask(ctx, c, to, Request{Kind: Ping, Payload: []byte("{}"), Limit: pingLimit}, wire.ParseJSON[PingAnswer])
	if err != nil {
		return peer.Record{}, 0, err
	}
	if err := answer.Peer.Verify(c.Rules, time.Now()); err != nil {
		return peer.Record{}, 0, err
	}
	if answer.Peer.ID != reply.From.ID {
		return peer.Record{}, 0, fmt.Errorf("%v sent the record of %v", reply.From.ID, answer.Peer.ID)
	}
	return answer.Peer, reply.RTT, nil
}

// Bootstrap learns which server is at an address, and some records that it
// passes on. Those are not yet verified.
func (c *Caller) Bootstrap(ctx context.Context, address netip.AddrPort) (Target, []peer.Record, error) {
	request := Request{Kind: Bootstrap, Payload: []byte("{}"), Limit: bootstrapLimit}
	answer, reply, err := Ask(ctx, c, Target{Address: address}, request, wire.ParseJSON[BootstrapAnswer])
	return reply.From, answer.Peers, err
}
