package upstream

import (
	"net/http"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

// A few servers take gRPC over HTTP/1.1. Others wait for the end of a streaming call, which never comes.
const grpcStreamWait = 2 * time.Second

// IsGRPC reports whether a request or a response is a gRPC call's.
func IsGRPC(header message.Header) bool {
	kind := header.Get("Content-Type")
	return kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+")
}

// refuseGRPC gives the reason in the form that a gRPC client shows.
func refuseGRPC(c Client) {
	const unimplemented = "12"
	c.MarkOwn()
	c.WriteHead(http.StatusOK, message.Header{
		{Name: "Content-Type", Value: "application/grpc"}, {Name: "Grpc-Status", Value: unimplemented},
		{Name: "Grpc-Message", Value: "the upstream does not speak HTTP/2, which gRPC needs"},
	})
}

// meansSomethingToGRPC reports whether a response is gRPC, carries a verdict, or has a status that gRPC clients explain.
func meansSomethingToGRPC(r *message.Response) bool {
	switch r.Status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return true
	}
	return IsGRPC(r.Header) || r.Header.Has(verdictHeader)
}
