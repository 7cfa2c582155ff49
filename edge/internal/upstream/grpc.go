package upstream

import (
	"net/http"
	"strings"
	"time"
)

// A few servers take gRPC over HTTP/1.1. Others wait for the end of a streaming call, which never comes.
const grpcStreamWait = 2 * time.Second

// IsGRPC reports whether a request or a response is a gRPC call's.
func IsGRPC(header http.Header) bool {
	kind := header.Get("Content-Type")
	return kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+")
}

// refuseGRPC gives the reason in the form that a gRPC client shows.
func refuseGRPC(w http.ResponseWriter) {
	const unimplemented = "12"
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set("Grpc-Status", unimplemented)
	w.Header().Set("Grpc-Message", "the upstream does not speak HTTP/2, which gRPC needs")
	w.WriteHeader(http.StatusOK)
}

// meansSomethingToGRPC reports whether a response is gRPC, carries a verdict, or has a status that gRPC clients explain.
func meansSomethingToGRPC(r *http.Response) bool {
	switch r.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return true
	}
	return IsGRPC(r.Header) || r.Header[verdictHeader] != nil
}
