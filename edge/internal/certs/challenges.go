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

// challenges holds the TLS-ALPN-01 answers that an authority may ask for.
type challenges struct {
	// answers is keyed by server name, and is nil between validations.
	answers atomic.Pointer[map[string]*tls.Certificate]

	changing sync.Mutex
	// until is zero while an order is in progress.
	until time.Time
}

// Challenged reports whether an authority is about to validate us.
func (c *challenges) Challenged() bool { return c.answers.Load() != nil }

// Challenge returns the answer to a validator that asks for serverName, or nil.
func (c *challenges) Challenge(serverName string) *tls.Certificate {
	if answers := c.answers.Load(); answers != nil {
		return (*answers)[strings.ToLower(serverName)]
	}
	return nil
}

func (c *challenges) offer(name string, answer *tls.Certificate, announce func(pending bool)) {
	c.changing.Lock()
	defer c.changing.Unlock()
	answers := map[string]*tls.Certificate{}
	if old := c.answers.Load(); old != nil {
		maps.Copy(answers, *old)
	}
	answers[serverName(name)] = answer
	c.answers.Store(&answers)
	c.until = time.Time{}
	announce(true)
}

func (c *challenges) orderEnded(now time.Time) {
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.until.IsZero() {
		c.until = now.Add(stragglerTime)
	}
}

// retire withdraws the answers of an order that is over.
func (c *challenges) retire(now time.Time, announce func(pending bool)) {
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.Challenged() && !c.until.IsZero() && now.After(c.until) {
		c.answers.Store(nil)
		announce(false)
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
