package listener

import (
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// Client is the address that offences are charged to: the peer of a connection,
// or the client of one request that a proxy forwards.
type Client struct {
	Slot guard.Slot

	listener *Listener
	// scores is false if only observing let the client in.
	scores bool
	ended  atomic.Bool

	// These belong to the watchdog.
	stalled, probed bool
	reportedAt      time.Time
}

// Offend reports an offence, and whether the source's good traffic paid for it.
func (c *Client) Offend(now time.Time, rule guard.Rule, harm guard.Harm, evidence string) (paid bool) {
	l := c.Slot.Limits()
	if l.Lenient && harm == guard.Harmless {
		c.Record(now, events.Refused, string(rule))
		return false
	}
	o := c.Slot.Offence(rule, harm.Weight(l), evidence)
	o.Harm = harm
	return c.Report(now, o)
}

// Report records an offence and scores it, unless we have closed the connection ourselves.
func (c *Client) Report(now time.Time, o guard.Offence) (paid bool) {
	if c.Ended() {
		return false
	}
	if paid = c.scores && c.listener.Guard.Report(now, o); c.listener.Guard.MustClose(now, &c.Slot) {
		// The enforcer may be waiting for this core, to put the ban in the kernel.
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	if journal := c.listener.Journal; o.Weight != guard.BanNow {
		journal.Totals.Offences.Add(1)
		journal.Record(now, c.Slot.Source(), events.Scored, o.Cause().Reason(), slog.String("service", o.Service))
	}
	return paid
}

// TimedOut scores a timeout, or waives it if there is an excuse, such as "on a lossy path".
func (c *Client) TimedOut(now time.Time, rule guard.Rule, harm guard.Harm, excuse string) {
	if excuse == "" {
		c.Offend(now, rule, harm, "")
	} else if !c.Ended() {
		c.listener.Journal.Totals.Waived.Add(1)
		c.Record(now, events.Waived, string(rule)+" "+excuse)
		c.listener.Guard.Waive(now, &c.Slot)
	}
}

// Record notes an event in the journal of the client's source.
func (c *Client) Record(now time.Time, kind events.Kind, what string) {
	c.listener.Journal.Record(now, c.Slot.Source(), kind, what)
}

// Release frees the slot, and reports whether this call did so.
func (c *Client) Release(now time.Time) bool { return c.free(now, c.listener.Guard.Release) }

func (c *Client) free(now time.Time, free func(time.Time, *guard.Slot)) bool {
	if c.ended.Swap(true) {
		return false
	}
	free(now, &c.Slot)
	return true
}

// Ended reports whether the slot has been freed.
func (c *Client) Ended() bool { return c.ended.Load() }
