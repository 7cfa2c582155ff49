package content

import (
	"net/netip"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/node/internal/expiring"
)

const (
	// Healed posts pay no work of their own, so the node takes only so many heals.
	healsPerSecond, healBurst = 20, 2000
	// One caller may have a tenth of them.
	callerHealsPerSecond, callerHealBurst = healsPerSecond / 10, healBurst / 10

	// A caller who has been quiet for this long has its whole burst back.
	healRefill = callerHealBurst / callerHealsPerSecond * time.Second
	// maxHealers is the most heals that can be granted in that time, so no one is forgotten early.
	maxHealers = 2 * healBurst

	// siteBits is the most IPv6 that one customer usually has.
	siteBits = 48
)

// Site returns the addresses that are taken for one customer's.
func Site(address netip.Addr) netip.Prefix {
	return netip.PrefixFrom(address, min(address.BitLen(), siteBits)).Masked()
}

// healRate limits the heals that are granted, in all and to each caller.
type healRate struct {
	mu      sync.Mutex
	all     *rate.Limiter
	callers *otter.Cache[netip.Prefix, *rate.Limiter]
}

func newHealRate() *healRate {
	return &healRate{all: rate.NewLimiter(healsPerSecond, healBurst), callers: expiring.New[netip.Prefix, *rate.Limiter](maxHealers, healRefill)}
}

// allow takes a heal from both limits, or from neither. A caller with no address has no limit of its own.
func (h *healRate) allow(from netip.Addr, now time.Time) bool {
	if !from.IsValid() {
		return h.all.AllowN(now, 1)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	caller := Site(from)
	own, known := h.callers.GetIfPresent(caller)
	if !known {
		own = rate.NewLimiter(callerHealsPerSecond, callerHealBurst)
	}
	if own.TokensAt(now) < 1 || !h.all.AllowN(now, 1) {
		return false
	}
	h.callers.Set(caller, own)
	return own.AllowN(now, 1)
}
