// Package server takes Hashiverse requests: it checks their envelopes, hands
// them to handlers, signs the answers, and tells the edge how each caller behaved.
package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// Work that names no server is good at all of them, so it buys less.
	unboundRate, unboundBurst = 200, 2000

	// Payloads above smallPayload share payloadBudget from before they are read.
	smallPayload, payloadBudget = 64 << 10, 128 << 20

	// maxHandlers bounds the memory that expanding payloads and building answers takes.
	maxHandlers = 16
)

// Handler answers one kind of request with a response payload. Handlers run
// concurrently. The error decides what the caller and the edge hear: Abuse is
// scored and gets nothing signed, an *rpc.Failure is sent as it is, and anything
// else is our own fault, logged and not disclosed.
type Handler func(context.Context, *Request) ([]byte, error)

// Config is all that a Server needs.
type Config struct {
	Rules    wire.Rules
	Identity *peer.Identity
	Self     *peer.Self
	Replay   *ReplaySet
	Version  rpc.Version   // for callers that have not shown which they read
	Dialects *rpc.Dialects // may be nil
	Handlers map[rpc.Kind]Handler
	Holds    func(location wire.Hash) bool // whether posts are stored there; may be nil
	Served   func(rpc.Kind)                // hears of each paid request; may be nil
	Logger   *slog.Logger
}

// Server is safe for concurrent use.
type Server struct {
	Config
	// Leaving refuses all but reads, so that peers count this server out.
	Leaving atomic.Bool

	faultLog rate.Sometimes
	unbound  *rate.Limiter
	memory   *semaphore.Weighted
	workers  *semaphore.Weighted
}

// New returns a server.
func New(config Config) *Server {
	return &Server{
		Config:   config,
		faultLog: rate.Sometimes{First: 5, Interval: 10 * time.Second},
		unbound:  rate.NewLimiter(unboundRate, unboundBurst),
		memory:   semaphore.NewWeighted(payloadBudget),
		workers:  semaphore.NewWeighted(maxHandlers),
	}
}

// Serve answers the request envelope in body, whose size is -1 if unknown. It
// needs no HTTP, so that a transport in memory can call it too.
func (s *Server) Serve(ctx context.Context, from netip.Addr, body io.Reader, size int64) (outcome *Outcome) {
	defer func() {
		if cause := recover(); cause != nil {
			s.logFault(fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
			outcome = decline(http.StatusInternalServerError, "internal error")
		}
	}()

	request, refusal := s.admit(body, size)
	if refusal != nil {
		return refusal
	}
	if s.Leaving.Load() && request.Kind != rpc.GetPostBundle && request.Kind != rpc.GetFeedback {
		return decline(http.StatusServiceUnavailable, "this node is leaving the network")
	}
	request.From, request.version = from.Unmap(), s.versionFor(request.Header)
	if size := int64(request.Length); size > smallPayload {
		if !s.memory.TryAcquire(size) {
			return decline(http.StatusServiceUnavailable, "too many uploads at once")
		}
		defer s.memory.Release(size)
	}
	if request.Payload, refusal = readPayload(body, request.Header); refusal != nil {
		return refusal
	}
	if request.version == rpc.V1 && s.resemblesStatement(request.Payload) {
		// Very rarely, honest bytes fall into such a layout.
		return decline(http.StatusBadRequest, "payload cannot be signed for safely")
	}
	if request.ServerKnown {
		s.Self.Credit(peer.Work{Stamp: request.Stamp, Bits: request.Bits}, time.Now())
	} else {
		s.Self.Redate(time.Now(), s.Rules.ClockDrift)
	}
	if s.Served != nil {
		s.Served(request.Kind)
	}
	// A preview waits on another host, and has a pool of its own.
	if request.Kind != rpc.URLPreview {
		if s.workers.Acquire(ctx, 1) != nil {
			return decline(http.StatusServiceUnavailable, "request was abandoned")
		}
		defer s.workers.Release(1)
	}
	return s.dispatch(ctx, request)
}

// versionFor picks the response that a caller can read, where its request shows that. Servers
// name themselves as their work's sponsor, and a false name spoils only the liar's own answer.
func (s *Server) versionFor(request rpc.Header) rpc.Version {
	if known := s.Dialects.Of(request.Stamp.Sponsor); known.Version != 0 && !known.Lenient {
		return known.Version
	}
	if request.Kind == rpc.AnnounceV1 {
		return rpc.V1 // no stock server that reads V2 sends it
	}
	return s.Version
}

func (s *Server) dispatch(ctx context.Context, request *Request) *Outcome {
	handler, served := s.Handlers[request.Kind]
	if !served {
		return s.fail(request, &rpc.Failure{Message: request.Kind.String() + " is not served here"})
	}
	if refusal := request.expand(); refusal != nil {
		return refusal
	}
	payload, err := handler(ctx, request)
	if err == nil {
		return s.answer(request, request.Kind, payload, request.Tail)
	}
	if reason, ok := errors.AsType[Abuse](err); ok {
		return abuse(http.StatusBadRequest, string(reason))
	}
	if failure, ok := errors.AsType[*rpc.Failure](err); ok {
		return s.fail(request, failure)
	}
	s.logFault(fmt.Errorf("%v: %w", request.Kind, err))
	return s.fail(request, &rpc.Failure{Message: "internal error"})
}

func (r *Request) expand() *Outcome {
	if !r.Compressed {
		return nil
	}
	payload, err := wire.Expand(r.Payload, r.Kind.RequestLimit())
	if errors.Is(err, wire.ErrTooLarge) {
		return tooLarge(r.Kind)
	}
	if err != nil {
		return abuse(http.StatusBadRequest, "broken compression frame")
	}
	r.Payload = payload
	return nil
}

func (s *Server) fail(request *Request, failure *rpc.Failure) *Outcome {
	payload, _ := json.Marshal(failure) // a number and a string always encode
	return s.answer(request, rpc.Error, payload, nil)
}

func (s *Server) answer(request *Request, kind rpc.Kind, payload, tail []byte) *Outcome {
	response := rpc.Response{Version: request.version, Kind: kind, Payload: payload}
	if kind != rpc.GetPostBundle { // whose posts are encrypted, and would not shrink
		response.Compressed, response.Payload, tail = true, wire.Compress(append(payload, tail...)), nil
	}
	response.Sign(s.Identity, request.Stamp.Content)
	return &Outcome{Status: http.StatusOK, Envelope: net.Buffers{response.Before(tail), tail}, Verdict: paid}
}

func (s *Server) logFault(err error) {
	s.faultLog.Do(func() { s.Logger.Error("request failed", "error", err) })
}
