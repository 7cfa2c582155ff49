// Package rpc holds the envelope of every request and response, and calls
// servers: it does a request's work, paces and sends it, and verifies the answer.
package rpc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// ExchangeTimeout bounds a call from the moment that it is sent, unless its
	// bytes average steadyRate a second. Size limits bound such a call.
	ExchangeTimeout = 15 * time.Second
	steadyRate      = 32 << 10
	// MaxPayload is the longest request payload. Stock servers count the header
	// and the compression frame's first byte against their limit.
	MaxPayload = MaxRequestPayload - HeaderSize - 1
)

// Caller makes calls on one network. It is safe for concurrent use.
type Caller struct {
	Rules     wire.Rules
	Transport Transport
	Sponsor   wire.Hash  // the caller's own id, if it has one
	Pacer     Pacer      // may be nil
	Ranks     *rank.Book // told of every exchange; may be nil
	Dialects  *Dialects  // likewise
}

// Pacer holds a request back, once its work is done, until its server will take it.
type Pacer interface {
	// Admit waits. The call's outcome must then be given to settle.
	Admit(ctx context.Context, to Target) (settle func(Reply, error), err error)
}

// Target is a server to call. With only an Address, it can be asked to
// Bootstrap, and any server may answer.
type Target struct {
	Address netip.AddrPort
	ID      wire.Hash
	Server  pow.Server
}

// TargetOf returns the server at the address in its record.
func TargetOf(record peer.Record) Target {
	return Target{Address: record.AddrPort(), ID: record.ID, Server: record.Server()}
}

func (t Target) known() bool { return t.Server != pow.Server{} }

// Request is one call.
type Request struct {
	Kind    Kind
	Payload []byte
	Bits    uint8     // work, where the kind needs more than the network's minimum
	Limit   int       // on the response, both as sent and as expanded
	Item    wire.Hash // the location that it is about, if any
}

// Reply is a verified answer.
type Reply struct {
	From    Target
	Version Version
	Payload []byte
	RTT     time.Duration // of the exchange alone, without the work
	Lenient bool          // the server sent PaceHeader
}

// Call sends the request. A server's error response is returned as a *Failure.
func (c *Caller) Call(ctx context.Context, to Target, request Request) (reply Reply, err error) {
	header, body, err := c.Prepare(ctx, to, request)
	if err != nil {
		return Reply{}, err
	}
	if c.Pacer != nil {
		settle, refusal := c.Pacer.Admit(ctx, to)
		if refusal != nil {
			return Reply{}, refusal
		}
		defer func() { settle(reply, err) }()
	}

	watch := c.watch(ctx, to, int(header.Length))
	ctx, cancel := whileSteady(ctx, watch)
	defer cancel()
	defer func() { c.record(ctx, cmp.Or(reply.From, to), request.Item, watch.Transfer(), err) }()
	sent := time.Now()
	answer, lenient, err := c.Transport.Exchange(rank.WithWatch(ctx, watch), to.Address, body, min(request.Limit, MaxResponse))
	watch.Note(func(t *rank.Transfer) { t.Ended, t.Received = time.Now(), max(t.Received, len(answer)) })
	if err != nil {
		if errors.Is(context.Cause(ctx), errTooSlow) {
			err = errTooSlow
		}
		return Reply{Lenient: lenient}, err
	}
	rtt := time.Since(sent)

	reply, err = c.Verify(answer, to, header, request.Limit)
	reply.RTT, reply.Lenient = rtt, lenient
	c.Dialects.note(reply)
	return reply, err
}

// Ask makes a call, and decodes its answer.
func Ask[T any](ctx context.Context, c *Caller, to Target, request Request, parse func([]byte) (T, error)) (answer T, reply Reply, err error) {
	if reply, err = c.Call(ctx, to, request); err != nil {
		return answer, Reply{}, err
	}
	if answer, err = parse(reply.Payload); err != nil {
		err = fmt.Errorf("decoding the answer to %v: %w", request.Kind, err)
	}
	return answer, reply, err
}

// Prepare does a request's work. It returns the envelope to send, and its header.
func (c *Caller) Prepare(ctx context.Context, to Target, request Request) (header Header, body []byte, err error) {
	if len(request.Payload) > MaxPayload {
		return header, nil, fmt.Errorf("request of %d bytes is over the limit of %d", len(request.Payload), MaxPayload)
	}
	payload, bits := wire.Compress(request.Payload), c.Rules.BootstrapBits
	if to.known() {
		bits = c.Rules.RequestBits
	}
	header = Header{
		Kind:        request.Kind,
		Compressed:  true,
		ServerKnown: to.known(),
		Stamp:       pow.Stamp{Sponsor: c.Sponsor, Time: wire.MillisOf(time.Now()), Content: wire.Sum(payload)},
		Length:      uint32(len(payload)),
	}
	header.Stamp.Salt, err = pow.Searcher{}.Search(ctx, header.Stamp.Subject(to.Server), max(bits, request.Bits))
	return header, append(header.Bytes(), payload...), err
}

// Verify checks the answer to a prepared request.
func (c *Caller) Verify(answer []byte, to Target, asked Header, limit int) (Reply, error) {
	response, err := ParseResponse(answer)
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
		if payload, err = wire.Expand(payload, limit); err != nil {
			return Reply{}, err
		}
	}
	switch response.Kind {
	case Error:
		failure := new(Failure)
		if err := json.Unmarshal(payload, failure); err != nil {
			return Reply{}, fmt.Errorf("decoding an error response: %w", err)
		}
		return Reply{}, failure
	case asked.Kind:
		return Reply{From: Target{Address: to.Address, ID: id, Server: response.From.Server}, Version: response.Version, Payload: payload}, nil
	}
	return Reply{}, fmt.Errorf("asked for %v and got %v", asked.Kind, response.Kind)
}
