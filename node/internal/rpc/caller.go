// Package rpc calls Hashiverse servers: it does a request's work, sends it, and
// verifies the answer.
package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/clock"
	"github.com/hv-edge/hv-edge/node/internal/compression"
	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// exchangeTimeout bounds a call from the moment that its work is done.
const exchangeTimeout = 15 * time.Second

// Caller makes calls on one network. It is safe for concurrent use.
type Caller struct {
	Rules     network.Rules
	Clock     clock.Clock
	Transport Transport
	Sponsor   wire.Hash // the caller's own id, if it has one
}

// Target is a server to call. With only an Address, it can be asked to
// Bootstrap, and any server may answer.
type Target struct {
	Address netip.AddrPort
	ID      wire.Hash
	Server  pow.Server
}

func (t Target) known() bool { return t.Server != pow.Server{} }

// Request is one call.
type Request struct {
	Kind    envelope.Kind
	Payload []byte
	Bits    uint8 // work, where the kind needs more than the network's minimum
	Limit   int   // on the response, both as sent and as expanded
}

// Reply is a verified answer.
type Reply struct {
	From    Target
	Payload []byte
	RTT     time.Duration // of the exchange alone, without the work
}

// Call sends the request. A server's error response is returned as a *Failure.
func (c *Caller) Call(ctx context.Context, to Target, request Request) (Reply, error) {
	payload := compression.Fast(request.Payload)
	header, err := c.pay(ctx, to, request, payload)
	if err != nil {
		return Reply{}, err
	}

	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	sent := c.Clock.Now()
	answer, err := c.Transport.Exchange(ctx, to.Address, append(header.Bytes(), payload...), min(request.Limit, envelope.MaxResponse))
	if err != nil {
		return Reply{}, err
	}
	rtt := c.Clock.Now().Sub(sent)

	reply, err := c.verify(answer, to, header, request.Limit)
	reply.RTT = rtt
	return reply, err
}

func (c *Caller) pay(ctx context.Context, to Target, request Request, payload []byte) (header envelope.Header, err error) {
	bits := c.Rules.BootstrapBits
	if to.known() {
		bits = c.Rules.RequestBits
	}
	header = envelope.Header{
		Kind:        request.Kind,
		Compressed:  true,
		ServerKnown: to.known(),
		Stamp:       pow.Stamp{Sponsor: c.Sponsor, Time: wire.MillisOf(c.Clock.Now()), Content: wire.Sum(payload)},
		Length:      uint32(len(payload)),
	}
	header.Stamp.Salt, err = pow.Searcher{}.Search(ctx, header.Stamp.Subject(to.Server), max(bits, request.Bits))
	return header, err
}

func (c *Caller) verify(answer []byte, to Target, asked envelope.Header, limit int) (Reply, error) {
	response, err := envelope.ParseResponse(answer)
	if err != nil {
		return Reply{}, err
	}
	id, err := response.From.Prove(c.Rules.IdentityBits)
	if err != nil {
		return Reply{}, err
	}
	if to.known() && id != to.ID {
		return Reply{}, fmt.Errorf("answered by %v, not %v", id, to.ID)
	}
	if !response.Answers(asked.Stamp.Content) {
		return Reply{}, errors.New("response's signature is wrong")
	}
	payload := response.Payload
	if response.Compressed {
		if payload, err = compression.Expand(payload, limit); err != nil {
			return Reply{}, err
		}
	}
	switch response.Kind {
	case envelope.Error:
		failure := new(Failure)
		if err := json.Unmarshal(payload, failure); err != nil {
			return Reply{}, fmt.Errorf("decoding an error response: %w", err)
		}
		return Reply{}, failure
	case asked.Kind:
		return Reply{From: Target{Address: to.Address, ID: id, Server: response.From.Server}, Payload: payload}, nil
	}
	return Reply{}, fmt.Errorf("asked for %v and got %v", asked.Kind, response.Kind)
}
