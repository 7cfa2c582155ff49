package upstream

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
)

const (
	// The upstream is failing if the last request failed, lately, and so did this many of the last eight.
	failingFrom   = 3
	failureCounts = time.Minute
	// A visitor who gives up after this long, while no one else was answered, counts as a failure.
	visitorsPatience = 5 * time.Second
	// Without a response or a trial connection for this long, a report makes one.
	probeEvery = time.Second
)

var (
	errUnreachable = errors.New("it cannot be reached")
	latencyBounds  = [...]float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30}
)

// health is what became of the requests so far.
type health struct {
	mu sync.Mutex
	// byClass counts responses by their first digit, and at 0 the requests that got none.
	byClass   [6]uint64
	byLatency [len(latencyBounds) + 1]uint64
	waited    time.Duration

	// recent has a bit for each request that reached the upstream, the latest lowest, set if it failed.
	recent               uint8
	cause                error
	failedAt, answeredAt time.Time

	unreachable error
	triedAt     time.Time
}

func (h *health) answered(now time.Time, status int, began time.Time) {
	bucket, _ := slices.BinarySearch(latencyBounds[:], now.Sub(began).Seconds())
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byClass[min(status/100, 5)]++
	h.byLatency[bucket]++
	h.answeredAt = now
	h.waited += now.Sub(began)
	// A 500 is one page's fault. These say that the server, or what stands behind it, is down.
	if h.recent, h.unreachable, h.triedAt = h.recent<<1, nil, now; status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout {
		h.recent, h.cause, h.failedAt = h.recent|1, fmt.Errorf("it answers %d", status), now
	}
}

func (h *health) failed(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byClass[0]++; errors.Is(err, errUnreachable) {
		h.unreachable, h.triedAt = err, time.Now()
	} else {
		h.recent, h.cause, h.failedAt = h.recent<<1|1, err, time.Now()
	}
}

// abandoned is how a hung upstream shows, since visitors seldom wait for the timeout.
func (h *health) abandoned(began time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(began) >= visitorsPatience && h.answeredAt.Before(began) {
		h.recent, h.cause, h.failedAt = h.recent<<1|1, errors.New("visitors gave up waiting, and no one was answered"), time.Now()
	}
}

// Probe connects and hangs up, so that an upstream's death and return show without a visitor.
func (p *Proxy) Probe(ctx context.Context) {
	h := &p.health
	h.mu.Lock()
	due := time.Since(h.triedAt) >= probeEvery
	h.mu.Unlock()
	if !due {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*probeEvery)
	defer cancel()
	conn, err := p.dial(ctx)
	if err == nil {
		conn.Close()
	} else {
		err = fmt.Errorf("%w: %w", errUnreachable, err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unreachable, h.triedAt = err, time.Now()
}

// Report says how the upstream is doing. It can take two seconds, if the upstream does not accept connections.
func (p *Proxy) Report() control.Upstream {
	p.Probe(context.Background())
	h := &p.health
	h.mu.Lock()
	defer h.mu.Unlock()
	report := control.Upstream{
		Address: p.config.URL.Redacted(), Problem: h.problem(), Sockets: p.pool.sockets.Use(), Waiting: int(p.pool.sockets.waiting.Load()),
		Responses: map[string]uint64{}, Unanswered: h.byClass[0], Seconds: h.waited.Seconds(),
	}
	for class, count := range h.byClass[1:] {
		report.Responses[fmt.Sprintf("%dxx", class+1)] = count
	}
	var sum uint64
	for i, bound := range latencyBounds {
		sum += h.byLatency[i]
		report.Latency = append(report.Latency, control.Within{Seconds: bound, Count: sum})
	}
	return report
}

// Problem is empty while the upstream serves.
func (p *Proxy) Problem() string {
	p.health.mu.Lock()
	defer p.health.mu.Unlock()
	return p.health.problem()
}

func (h *health) problem() string {
	if failures := bits.OnesCount8(h.recent); h.unreachable != nil {
		return h.unreachable.Error()
	} else if h.recent&1 == 1 && failures >= failingFrom && time.Since(h.failedAt) < failureCounts {
		return fmt.Sprintf("%d of the last 8 requests failed: %v", failures, h.cause)
	}
	return ""
}
