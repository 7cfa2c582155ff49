package front

import (
	"context"
	"math"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/journal"
)

// serveHTTP applies the per-request limits, then lets the upstream answer.
func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	c, now := r.Context().Value(connKey{}).(*conn), time.Now()
	s.Counters.Requests.Add(1)
	x := &exchange{conn: c, who: &c.party, request: r, response: w, bodyDone: r.ContentLength == 0}
	// net/http goes on using the original, and decides by the type of its body.
	inner := *r
	inner.TLS = &c.tls
	if r.ProtoMajor == 3 {
		// After a migration, the first address is still the one that answers.
		inner.RemoteAddr = c.remote.String()
		// HTTP/3 does not say that there is no body, and only a request without one can be retried upstream.
		if r.ContentLength < 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
			inner.ContentLength = 0
		}
	}
	refusal := s.findClient(now, x, &inner)
	x.begin()
	defer x.finish()

	// A ban may be a moment ahead of the closing of its connections.
	if s.Guard.Evicts(now, &c.slot) {
		c.cut(now, "source is banned")
		return
	}
	if refusal != 0 {
		w.WriteHeader(refusal)
		return
	}
	if crossSite(r) {
		s.Guard.MaybeBrowser(now, &x.who.slot)
	}
	if !s.pace(now, x.who, w, &inner) {
		return
	}
	if most := int64(x.who.slot.Limits().MaxBodyBytes); most > 0 && r.ContentLength > most {
		x.who.record(now, journal.Refused, "body-size")
		if !s.Guard.Observing() {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
			return
		}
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

// findClient makes the client behind a trusted proxy answer for the request. It
// returns the status to refuse with, if the guard does not admit that client.
func (s *Server) findClient(now time.Time, x *exchange, inner *http.Request) (refusal int) {
	trusted := func(addr netip.Addr) bool { return s.Guard.Trusts(now, addr) }
	if !s.ForwardedFor || !trusted(x.conn.slot.Addr()) {
		return 0
	}
	client := forwardedClient(inner.Header, trusted)
	if !client.IsValid() {
		return 0
	}
	who := &party{server: s}
	switch verdict := s.Guard.AdmitGuest(now, client, true, &who.slot); {
	case who.admitted(now, verdict):
	case verdict == guard.Invalid || verdict == guard.Blacklisted || verdict == guard.Banned:
		return http.StatusForbidden
	default:
		x.response.Header().Set("Retry-After", "1")
		return http.StatusTooManyRequests
	}
	ctx, cancel := context.WithCancel(inner.Context())
	*inner = *inner.WithContext(ctx)
	x.who, x.cancel, inner.RemoteAddr = who, cancel, netip.AddrPortFrom(client, 0).String()
	return 0
}

// pace applies the request rate, and reports whether to serve the request.
func (s *Server) pace(now time.Time, who *party, w http.ResponseWriter, r *http.Request) bool {
	pace := s.Guard.Request(now, &who.slot)
	switch {
	case pace.Refused:
		s.Counters.Limited.Add(1)
		who.record(now, journal.Refused, "request-rate")
		if s.Guard.Observing() {
			return true
		}
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(pace.Wait.Seconds()))))
		w.WriteHeader(http.StatusTooManyRequests)
		return false
	case pace.Wait > 0:
		s.Counters.Delayed.Add(1)
		defer s.Guard.EndDelay()
		select {
		case <-time.After(pace.Wait):
		case <-r.Context().Done():
			return false
		}
	}
	return true
}

// crossSite reports whether a browser sent r on behalf of another site's page.
func crossSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site == "cross-site" || site == "same-site"
	}
	origin := r.Header.Get("Origin")
	return origin != "" && !strings.EqualFold(strings.TrimPrefix(origin, "https://"), r.Host)
}

// announceHTTP3 tells a client that reached us directly over TCP that it can use QUIC.
func (x *exchange) announceHTTP3(header http.Header) {
	if s, overTCP := x.conn.link.(*socket); overTCP && s.altSvc != nil {
		header["Alt-Svc"] = s.altSvc
	}
}
