package server

import (
	"bytes"
	"net"
	"net/http"
	"strconv"
	"sync"
)

const verdictHeader = "Hv-Verdict"

// Outcome is the end of one request: what the caller gets, and what the edge is told.
type Outcome struct {
	Status   int
	Envelope net.Buffers // with status 200
	Verdict  string      // empty when the request says nothing about its source
	Reason   string      // why there is no envelope; our own words, never the caller's
}

const paid = "paid"

// abuse refuses a request that no honest software sends.
func abuse(status int, reason string) *Outcome {
	return &Outcome{Status: status, Reason: reason, Verdict: "bad; reason=" + strconv.Quote(reason)}
}

// decline refuses a request without blaming its sender.
func decline(status int, reason string) *Outcome { return &Outcome{Status: status, Reason: reason} }

func (o *Outcome) write(w http.ResponseWriter) {
	if o.Verdict != "" {
		w.Header().Set(verdictHeader, o.Verdict)
	}
	if o.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "60")
	}
	if o.Status != http.StatusOK {
		http.Error(w, o.Reason, o.Status)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	length := 0
	for _, part := range o.Envelope {
		length += len(part)
	}
	w.Header().Set("Content-Length", strconv.Itoa(length))
	// A failed write is the edge's to judge.
	if length > maxJoined {
		_, _ = o.Envelope.WriteTo(w)
		return
	}
	joined := joinBuffers.Get().(*bytes.Buffer)
	defer joinBuffers.Put(joined)
	joined.Reset()
	for _, part := range o.Envelope {
		joined.Write(part)
	}
	_, _ = w.Write(joined.Bytes())
}

// Up to maxJoined, copying an envelope's parts together costs less than a second system call and packet.
const maxJoined = 64 << 10

var joinBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}
