// Package admin answers the operator: it serves the routes of package control.
package admin

import (
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/enforcer"
	"github.com/hv-edge/hv-edge/edge/internal/supervisor"
)

// Admin is safe for concurrent use.
type Admin struct {
	*enforcer.Enforcer
	Supervisor *supervisor.Supervisor
	Started    time.Time
	// Notes are remarks for the status that are not problems.
	Notes atomic.Pointer[[]string]

	rates rates
	recorder
}
