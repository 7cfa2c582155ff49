package server

import (
	"io"
	"net/http"
	"net/netip"

	"github.com/hv-edge/hv-edge/node/internal/rpc"
)

// ServeHTTP answers an RPC, the greeting or a CORS preflight.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	allowAnyOrigin(w)
	looking := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case r.Method == http.MethodOptions:
		w.Header().Set("Access-Control-Allow-Methods", "GET, POST")
		w.Header().Set("Access-Control-Allow-Headers", "*")
		w.Header().Set("Access-Control-Max-Age", "86400")
		w.WriteHeader(http.StatusNoContent)
	case looking && r.URL.Path == "/":
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(w, "Hashiverse!") // a failed write is the edge's to judge
	case r.URL.Path != "/":
		// Browsers, crawlers and apps try many paths and methods unasked, and any page can add one.
		decline(http.StatusNotFound, "not found").write(w)
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", "GET, HEAD, POST, OPTIONS")
		decline(http.StatusMethodNotAllowed, "unknown method").write(w)
	default:
		w.Header().Set(rpc.PaceHeader, rpc.PaceFree)
		from, _ := netip.ParseAddrPort(r.RemoteAddr) // not every listener has addresses
		s.Serve(r.Context(), from.Addr(), r.Body, r.ContentLength).write(w)
	}
}

// Unavailable answers for a node that cannot serve yet, and blames no one.
func Unavailable(w http.ResponseWriter, reason string) {
	allowAnyOrigin(w)
	decline(http.StatusServiceUnavailable, reason).write(w)
}

func allowAnyOrigin(w http.ResponseWriter) { w.Header().Set("Access-Control-Allow-Origin", "*") }
