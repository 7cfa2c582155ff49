package supervisor

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/edge/internal/enforcer"
)

// validation lifts the SYN budgets for a certificate authority, but neither for long nor often.
type validation struct {
	starts *rate.Limiter

	mu sync.Mutex
	// end is nil while the budgets should hold.
	end *time.Timer

	// applying guards lifted, which is what the enforcer has been told.
	applying sync.Mutex
	lifted   bool
}

// set never waits. A change of mode keeps the enforcer busy until the workers have
// answered, and an answer can lie behind the notice that calls this.
func (v *validation) set(e *enforcer.Enforcer, pending bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case pending && v.end == nil && v.starts.Allow():
		v.end = time.AfterFunc(longestValidation, func() { v.set(e, false) })
	case !pending && v.end != nil:
		v.end.Stop()
		v.end = nil
	default:
		return
	}
	go v.apply(e)
}

func (v *validation) apply(e *enforcer.Enforcer) {
	v.applying.Lock()
	defer v.applying.Unlock()
	if pending := v.pending(); pending != v.lifted {
		v.lifted = pending
		e.SuspendSYNBudgets(pending)
	}
}

func (v *validation) pending() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.end != nil
}

// finish returns once the budgets hold.
func (v *validation) finish(e *enforcer.Enforcer) {
	v.set(e, false)
	v.apply(e)
}
