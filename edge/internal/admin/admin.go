// Package admin answers the operator: it serves the routes of package control.
package admin

import (
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/enforcer"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/upstream"
)

// Admin is safe for concurrent use.
type Admin struct {
	*enforcer.Enforcer
	Listener     *listener.Listener
	Datagrams    *guard.Datagrams
	Certificates *certs.Source
	HTTP3        bool
	Started      time.Time
	// Proxy is set once an outside upstream is being served.
	Proxy atomic.Pointer[upstream.Proxy]
	// Notes are remarks for the status that are not problems.
	Notes atomic.Pointer[[]string]

	rates rates
}
