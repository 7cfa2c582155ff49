package front

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/journal"
)

// serveHTTP applies the per-request limits, then lets the upstream answer.
func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	st := r.Context().Value(streamKey{}).(*stream)
	c, now := st.conn, time.Now()
	x := st.beginExchange(w, r)
	defer x.finish()
	s.Counters.Requests.Add(1)

	// The ban may be a moment ahead of the closing of its connections.
	if s.Guard.Barred(now, c.slot.Addr()) {
		c.cut(now, "source is banned")
		return
	}
	if crossSite(r) {
		s.Guard.CrossSite(now, &c.slot)
	}
	if !s.pace(now, c, w, r) {
		return
	}
	if most := int64(c.slot.Limits().MaxBodyBytes); most > 0 && r.ContentLength > most {
		w.WriteHeader(http.StatusRequestEntityTooLarge)
		return
	}

	// net/http goes on using the original, and decides by the type of its body.
	inner := *r
	inner.TLS = &st.tls
	if r.ContentLength != 0 {
		inner.Body = (*requestBody)(x)
	}
	delete(r.Header, verdictHeader)
	delete(r.Trailer, verdictHeader)
	s.upstream.ServeHTTP(x, &inner)
	x.completeResponse()
}

// pace applies the request rate, and reports whether to serve the request.
func (s *Server) pace(now time.Time, c *conn, w http.ResponseWriter, r *http.Request) bool {
	pace := s.Guard.Request(now, &c.slot)
	switch {
	case pace.Refused:
		s.Counters.Limited.Add(1)
		c.record(now, journal.Refused, "request-rate")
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
