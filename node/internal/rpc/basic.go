package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/peer"
)

// BootstrapPeers is the most records that a Bootstrap answer holds.
const BootstrapPeers = 32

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
	Peers []peer.Record `json:"peers_random"`
}

// Ping returns the server's own record, verified, and the round-trip time.
func (c *Caller) Ping(ctx context.Context, to Target) (peer.Record, time.Duration, error) {
	reply, err := c.Call(ctx, to, Request{Kind: Ping, Payload: []byte("{}"), Limit: pingLimit})
	if err != nil {
		return peer.Record{}, 0, err
	}
	var answer PingAnswer
	if err := json.Unmarshal(reply.Payload, &answer); err != nil {
		return peer.Record{}, 0, fmt.Errorf("decoding the answer: %w", err)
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
	reply, err := c.Call(ctx, Target{Address: address}, Request{Kind: Bootstrap, Payload: []byte("{}"), Limit: bootstrapLimit})
	if err != nil {
		return Target{}, nil, err
	}
	// Decoding into an array drops any surplus without allocating for it.
	var answer struct {
		Peers [BootstrapPeers]*peer.Record `json:"peers_random"`
	}
	if err := json.Unmarshal(reply.Payload, &answer); err != nil {
		return Target{}, nil, fmt.Errorf("decoding the answer: %w", err)
	}
	var records []peer.Record
	for _, record := range answer.Peers {
		if record != nil {
			records = append(records, *record)
		}
	}
	return reply.From, records, nil
}
