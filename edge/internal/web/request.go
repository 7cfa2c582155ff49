package web

import (
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/rules"
)

// serveHTTP applies the per-request limits, then lets the upstream answer.
func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	c, now := r.Context().Value(connKey{}).(*conn), time.Now()
	s.Journal.Totals.Requests.Add(1)
	x := &exchange{conn: c, client: c.Client, request: r, response: w, bodyDone: r.ContentLength == 0}
	// net/http goes on using the original, and decides by the type of its body.
	inner := *r
	inner.TLS = &c.tls
	if r.ProtoMajor == 3 {
		// After a migration, the first address is still the one that is charged.
		inner.RemoteAddr = c.Remote.String()
		// HTTP/3 does not say that there is no body, and only a request without one can be retried upstream.
		if r.ContentLength < 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
			inner.ContentLength = 0
		}
	}
	refusal := s.findClient(now, x, &inner)
	x.begin()
	defer x.finish()

	// A ban may be a moment ahead of the closing of its connections.
	if s.Guard.MustClose(now, &c.Slot) {
		c.Cut(now, listener.SourceBanned)
		return
	}
	if refusal != 0 {
		w.WriteHeader(refusal)
		return
	}
	if !s.applyRules(now, x, &inner) {
		return
	}
	// A stream that declares no body can still be held open, and reading it would then wait unwatched.
	inner.Body = http.NoBody
	if inner.ContentLength != 0 {
		inner.Body = (*requestBody)(x)
	}
	delete(r.Header, verdictHeader)
	delete(r.Trailer, verdictHeader)
	s.upstream.ServeHTTP(x, &inner)
	x.completeResponse()
}

// applyRules reports whether to serve the request.
func (s *Server) applyRules(now time.Time, x *exchange, r *http.Request) bool {
	action := s.rules.Decide(now, &rules.RequestHead{
		Slot: &x.client.Slot, Host: r.Host, ContentLength: r.ContentLength,
		Origin: r.Header.Get("Origin"), FetchSite: r.Header.Get("Sec-Fetch-Site"),
	})
	x.maxBodyBytes = action.MaxBodyBytes
	if action.Delay > 0 {
		defer s.rules.EndDelay()
		select {
		case <-time.After(action.Delay):
		case <-r.Context().Done():
			return false
		}
	}
	if action.RetryAfter > 0 {
		x.response.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(action.RetryAfter.Seconds()))))
	}
	if action.Status != 0 {
		x.response.WriteHeader(action.Status)
	}
	return action.Status == 0
}

// announceHTTP3 tells a client that reached us directly over TCP that it can use QUIC.
func (x *exchange) announceHTTP3(header http.Header) {
	if s := x.conn.socket; s != nil && s.altSvc != nil {
		header["Alt-Svc"] = s.altSvc
	}
}
