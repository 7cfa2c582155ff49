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
	"net/http"
	"runtime/debug"
	"time"

	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/node/internal/clock"
	"github.com/hv-edge/hv-edge/node/internal/compression"
	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/identity"
	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/replay"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
)

// Request is a call whose work is fresh and matches its payload.
type Request struct {
	envelope.Header
	Bits    uint8  // what the work is worth, for kinds that demand more
	Payload []byte // expanded by the time that a handler sees it
}

// Handler answers one kind of request with a response payload. Handlers run
// concurrently. The error decides what the caller and the edge hear: Abuse is
// scored and gets nothing signed, an *rpc.Failure is sent as it is, and anything
// else is our own fault, logged and not disclosed.
type Handler func(context.Context, *Request) ([]byte, error)

// Abuse is the error for a request that no honest software sends. Its text
// becomes a ban's reason, so it never quotes the request.
type Abuse string

func (a Abuse) Error() string { return string(a) }

// Config is all that a Server needs.
type Config struct {
	Rules    network.Rules
	Clock    clock.Clock
	Identity *identity.Identity
	Self     *peer.Self
	Replay   *replay.Set
	Version  envelope.Version
	Handlers map[envelope.Kind]Handler
	Logger   *slog.Logger
}

// Server is safe for concurrent use.
type Server struct {
	Config
	faultLog rate.Sometimes
}

// New returns a server.
func New(config Config) *Server {
	return &Server{Config: config, faultLog: rate.Sometimes{First: 5, Interval: 10 * time.Second}}
}

// Serve answers the request envelope in body, whose size is -1 if unknown. It
// needs no HTTP, so that a transport in memory can call it too.
func (s *Server) Serve(ctx context.Context, body io.Reader, size int64) (outcome *Outcome) {
	defer func() {
		if cause := recover(); cause != nil {
			s.logFault(fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
			outcome = mishap(http.StatusInternalServerError, "internal error")
		}
	}()

	request, refusal := s.admit(body, size)
	if refusal != nil {
		return refusal
	}
	if s.Version == envelope.V1 && resemblesStatement(request.Payload, s.Identity) {
		// Honest bytes can fall into such a layout by chance.
		return mishap(http.StatusBadRequest, "payload cannot be signed for safely")
	}
	if request.ServerKnown {
		s.Self.Credit(peer.Work{Stamp: request.Stamp, Bits: request.Bits}, s.Clock.Now())
	}
	return s.dispatch(ctx, request)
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
		return s.answer(request, request.Kind, payload)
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
	payload, err := compression.Expand(r.Payload, r.Kind.RequestLimit())
	if errors.Is(err, compression.ErrTooLarge) {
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
	return s.answer(request, envelope.Error, payload)
}

func (s *Server) answer(request *Request, kind envelope.Kind, payload []byte) *Outcome {
	response := envelope.Response{Version: s.Version, Kind: kind, Compressed: true, Payload: compression.Fast(payload)}
	response.Sign(s.Identity, request.Stamp.Content)
	return &Outcome{Status: http.StatusOK, Envelope: response.Bytes(), Verdict: paid}
}

func (s *Server) logFault(err error) {
	s.faultLog.Do(func() { s.Logger.Error("request failed", "error", err) })
}
