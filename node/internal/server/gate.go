package server

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// admit reads a request's header, cheapest check first. No byte of the payload
// is read until the header has shown fresh work.
func (s *Server) admit(body io.Reader, size int64) (*Request, *Outcome) {
	header, refusal := readHeader(body, size)
	if refusal != nil {
		return nil, refusal
	}
	bits, refusal := s.spendWork(header)
	if refusal != nil {
		return nil, refusal
	}
	if int64(header.Length) > int64(header.Kind.RequestLimit()) {
		return nil, tooLarge(header.Kind)
	}
	if !header.ServerKnown && !s.unbound.AllowN(time.Now(), 1) {
		return nil, decline(http.StatusServiceUnavailable, "too many newcomers at once")
	}
	return &Request{Header: header, Bits: bits}, nil
}

func readHeader(body io.Reader, size int64) (rpc.Header, *Outcome) {
	raw, err := readUpTo(body, rpc.HeaderSize)
	if err != nil {
		return rpc.Header{}, unreadable()
	}
	if len(raw) < rpc.HeaderSize {
		return rpc.Header{}, abuse(http.StatusBadRequest, "not a Hashiverse request")
	}
	header, err := rpc.ParseHeader([rpc.HeaderSize]byte(raw))
	switch {
	case err != nil:
		return header, abuse(http.StatusBadRequest, "not a Hashiverse request")
	case size >= 0 && size != rpc.HeaderSize+int64(header.Length):
		return header, wrongLength()
	case !header.ServerKnown && header.Kind != rpc.Bootstrap:
		return header, abuse(http.StatusBadRequest, "work is not bound to this server")
	}
	return header, nil
}

// spendWork checks the work before its date, so that a wrong date is no way to
// send garbage unscored.
func (s *Server) spendWork(header rpc.Header) (uint8, *Outcome) {
	server, needed := pow.Server{}, s.Rules.BootstrapBits
	if header.ServerKnown {
		server, needed = s.Identity.Server, s.Rules.RequestBits
	}
	work := header.Stamp.Work(server)
	bits := pow.Bits(work)
	if bits < needed {
		return 0, abuse(http.StatusBadRequest, "too little work")
	}
	switch err := s.Replay.Admit(work, header.Stamp.Time, time.Now()); {
	case err == nil:
		return bits, nil
	case errors.Is(err, errReplayed):
		return 0, abuse(http.StatusBadRequest, "replayed work")
	case errors.Is(err, errClock):
		return 0, decline(http.StatusBadRequest, err.Error())
	default:
		return 0, decline(http.StatusServiceUnavailable, err.Error())
	}
}

func readPayload(body io.Reader, header rpc.Header) ([]byte, *Outcome) {
	length := int(header.Length)
	payload, err := readUpTo(body, length+1)
	switch {
	case err != nil:
		return nil, unreadable()
	case len(payload) != length:
		return nil, wrongLength()
	case wire.Sum(payload) != header.Stamp.Content:
		return nil, abuse(http.StatusBadRequest, "work is for another payload")
	}
	return payload, nil
}

// readUpTo is not io.ReadFull, which reports a short body and a lost connection alike.
// Memory grows with the bytes that arrive, not with the length promised.
func readUpTo(body io.Reader, limit int) ([]byte, error) {
	const usual = 8 << 10
	read := make([]byte, 0, min(limit, usual))
	for len(read) < limit {
		if len(read) == cap(read) {
			read = slices.Grow(read, min(len(read), limit-len(read)))
		}
		n, err := body.Read(read[len(read):min(cap(read), limit)])
		if read = read[:len(read)+n]; errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
	}
	return read, nil
}

func unreadable() *Outcome { return decline(http.StatusBadRequest, "request could not be read") }

func wrongLength() *Outcome {
	return abuse(http.StatusBadRequest, "payload length differs from its header")
}

func tooLarge(kind rpc.Kind) *Outcome {
	reason := "payload too large for " + kind.String()
	if kind.IsUpload() {
		return decline(http.StatusRequestEntityTooLarge, reason)
	}
	return abuse(http.StatusRequestEntityTooLarge, reason)
}
