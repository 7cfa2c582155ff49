package certs

import (
	"crypto/tls"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// An authority may decide before its slowest vantage point has connected.
const stragglerTime = 5 * time.Second

// challenges holds the answers that an authority may ask for, for all orders.
type challenges struct {
	// OnValidation may be replaced before Run. It hears true before an authority is asked to connect, and false once all have finished.
	OnValidation func(pending bool)

	pending atomic.Bool
	mu      sync.Mutex
	// answers is keyed by server name for TLS-ALPN-01, and by path for HTTP-01.
	answers map[string]*answer
}

type answer struct {
	certificate *tls.Certificate
	text        string
	order       *Source
	// until is zero while the order is in progress.
	until time.Time
}

// Challenged reports whether an authority is about to validate us.
func (c *challenges) Challenged() bool { return c.pending.Load() }

// Challenge returns the answer to a validator that asks for serverName, or nil.
func (c *challenges) Challenge(serverName string) *tls.Certificate {
	return c.find(strings.ToLower(serverName)).certificate
}

// HTTPChallenge returns the answer to a validator that asks for path, or nothing.
func (c *challenges) HTTPChallenge(path string) string { return c.find(path).text }

func (c *challenges) find(key string) answer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a := c.answers[key]; a != nil {
		return *a
	}
	return answer{}
}

func (c *challenges) offer(key string, a answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answers[key] = &a
	c.pending.Store(true)
	c.OnValidation(true)
}

func (c *challenges) orderEnded(now time.Time, order *Source) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range c.answers {
		if a.order == order && a.until.IsZero() {
			a.until = now.Add(stragglerTime)
		}
	}
}

// retire withdraws the answers of the orders that are over.
func (c *challenges) retire(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.answers, func(_ string, a *answer) bool { return !a.until.IsZero() && now.After(a.until) })
	if len(c.answers) == 0 && c.pending.Swap(false) {
		c.OnValidation(false)
	}
}

// serverName returns what a validator of name puts in its hello. For an address, that is its reverse DNS name.
func serverName(name string) string {
	addr, err := netip.ParseAddr(name)
	if err != nil {
		return strings.ToLower(name)
	}
	var labels []string
	for _, b := range slices.Backward(addr.AsSlice()) {
		if addr.Is4() {
			labels = append(labels, strconv.Itoa(int(b)))
		} else {
			labels = append(labels, fmt.Sprintf("%x.%x", b&15, b>>4))
		}
	}
	if addr.Is4() {
		return strings.Join(labels, ".") + ".in-addr.arpa"
	}
	return strings.Join(labels, ".") + ".ip6.arpa"
}
