// Package notify tells a webhook of attacks and of changes in health.
package notify

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	// gather is how long the first event waits for others.
	gather = 5 * time.Second
	// Older events give way to newer ones, so that the last word is always the present state.
	mostWaiting  = 50
	longestPause = 15 * time.Minute
	postTimeout  = 15 * time.Second
)

// Failure is how every error begins.
const Failure = "the webhook cannot be told"

// Event is attack, calm, degraded or recovered.
type Event struct {
	Time   time.Time `json:"time"`
	Event  string    `json:"event"`
	Reason string    `json:"reason"`
}

// batch is the body of a request. Chat services show its text.
type batch struct {
	Host    string  `json:"host"`
	Text    string  `json:"text"`
	Events  []Event `json:"events"`
	Omitted int     `json:"omitted"`
}

// Target is a webhook, and the least time between requests to it. An empty URL is off.
type Target struct {
	URL   string
	Every time.Duration
}

// Notifier is safe for concurrent use.
type Notifier struct {
	host string
	wake chan struct{}
	// moved ends the pause that an earlier webhook has earned.
	moved chan struct{}

	mu      sync.Mutex
	target  Target
	waiting []Event
	// added and sent count events from the start.
	added, sent int
}

// New returns a notifier that is off.
func New(host string) *Notifier {
	return &Notifier{host: host, wake: make(chan struct{}, 1), moved: make(chan struct{}, 1)}
}

// SetTarget applies from the next request.
func (n *Notifier) SetTarget(target Target) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.target.URL != "" && n.target.URL != target.URL {
		signal(n.moved)
	}
	n.target = target
}

// Add queues an event, and never waits.
func (n *Notifier) Add(e Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.target.URL != "" {
		n.waiting, n.added = append(n.waiting[max(0, len(n.waiting)-mostWaiting+1):], e), n.added+1
		signal(n.wake)
	}
}

func signal(to chan struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// Run posts batches until ctx ends, and tells report how each went. One that fails is tried again, ever more seldom.
func (n *Notifier) Run(ctx context.Context, post func(ctx context.Context, url string, body []byte) error, report func(error)) {
	sleep := func(d time.Duration) bool {
		select {
		case <-ctx.Done():
		case <-n.moved:
		case <-time.After(d):
		}
		return ctx.Err() == nil
	}
	for pause := time.Duration(0); sleep(pause); {
		select {
		case <-ctx.Done():
		case <-n.wake:
		}
		if !sleep(gather) {
			return
		}
		n.mu.Lock()
		target, upTo, b := n.target, n.added, batch{Host: n.host, Events: n.waiting, Omitted: n.added - n.sent - len(n.waiting)}
		n.mu.Unlock()
		var err error
		if target.URL != "" && len(b.Events) > 0 {
			attempt, cancel := context.WithTimeout(ctx, postTimeout)
			err = post(attempt, target.URL, b.encode())
			cancel()
		}
		if err != nil {
			// The URL is a secret.
			report(fmt.Errorf("%s: %s", Failure, strings.ReplaceAll(err.Error(), target.URL, "its URL")))
			pause = max(target.Every, min(2*pause, longestPause))
			signal(n.wake)
			continue
		}
		report(nil)
		n.mu.Lock()
		n.waiting, n.sent, pause = n.waiting[max(0, len(n.waiting)-(n.added-upTo)):], upTo, target.Every
		n.mu.Unlock()
	}
}

// plain keeps a chat service from taking text for a link or a mention.
var plain = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b", "](", "] (")

func (b batch) encode() []byte {
	var lines []string
	for _, e := range b.Events {
		lines = append(lines, fmt.Sprintf("hv-edge on %s, %s UTC: %s: %s", b.Host, e.Time.UTC().Format(time.TimeOnly), e.Event, e.Reason))
	}
	b.Text = plain.Replace(strings.Join(lines, "\n"))
	body, _ := json.Marshal(b) // Every field marshals.
	return body
}
