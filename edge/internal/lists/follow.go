package lists

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/periodic"
)

const (
	pollEvery = 500 * time.Millisecond
	// A source that failed is tried again after this, though it has not changed or is not due.
	retryAfter = 5 * time.Minute
	// A host that has just booted may have no network yet.
	firstRetryUnanswered = 15 * time.Second
	// Spamhaus allows one fetch an hour.
	firstRetryWhenLimited = time.Hour
	longestAskedWait      = 24 * time.Hour
	retryStoring          = 10 * time.Second
)

// attempt is what a follower remembers of one version of a list.
type attempt struct {
	polled, tried stamp
	due           time.Time
	// pause is our own wait after the latest of a run of failed downloads.
	pause time.Duration
}

// backOff doubles the pause up to refresh, and returns it or the longer wait that the server asks for.
func (a *attempt) backOff(failure error, refresh time.Duration) time.Duration {
	least := retryAfter
	answer, _ := errors.AsType[Failure](failure)
	if answer.Unanswered {
		least = firstRetryUnanswered
	} else if answer.Status == http.StatusTooManyRequests && answer.Wait <= 0 {
		least = firstRetryWhenLimited
	}
	a.pause = min(max(2*a.pause, least), refresh)
	return max(a.pause, min(answer.Wait, longestAskedWait))
}

// Follow keeps the lists equal to their files and URLs until ctx ends.
func (c *Catalog) Follow(ctx context.Context) {
	// Apart, so that a slow server does not hold up the files.
	var followers sync.WaitGroup
	followers.Go(func() { c.follow(ctx, c.pollFile) })
	followers.Go(func() { c.follow(ctx, c.pollCopy) })
	followers.Go(func() { c.follow(ctx, func(l *List, a *attempt) { c.pollURL(ctx, l, a) }) })
	followers.Wait()
}

func (c *Catalog) follow(ctx context.Context, poll func(*List, *attempt)) {
	for attempts := map[*List]attempt{}; ; {
		next := map[*List]attempt{}
		for _, l := range c.Lists() {
			a := attempts[l]
			poll(l, &a)
			next[l] = a
		}
		attempts = next
		select {
		case <-ctx.Done():
			return
		case <-periodic.Next(pollEvery):
		}
	}
}

// pollFile waits until two polls agree, so as not to catch a file half written or half replaced.
func (c *Catalog) pollFile(l *List, a *attempt) {
	if l.File == "" || l.Awaits != nil {
		return
	}
	version, err := statFile(l.File)
	if err != nil {
		version = stamp{File: err.Error()}
	}
	now, settled := time.Now(), version == a.polled
	switch a.polled = version; {
	case !settled || version == a.tried && now.Before(a.due):
	case version == l.Stamp:
		if a.tried = (stamp{}); c.Problem(l.Name) != nil {
			c.refresh(l, nil, errUnchanged)
		}
	default:
		a.tried, a.due = version, now.Add(retryAfter)
		next, err := c.readFollowed(now, l)
		c.refresh(l, next, err)
	}
}

func (c *Catalog) readFollowed(now time.Time, l *List) (*List, error) {
	data, version, err := readFile(l.File)
	if err != nil {
		return nil, err
	}
	return c.parse(now, l.Spec, data, version)
}

func (c *Catalog) pollURL(ctx context.Context, l *List, a *attempt) {
	if now := time.Now(); l.URL == "" || l.Awaits != nil || now.Before(a.due) || now.Sub(l.Updated).Abs() < l.Refresh {
		return
	}
	next, err := c.download(ctx, l.Spec, l.Stamp)
	if ctx.Err() != nil {
		return
	}
	c.refresh(l, next, err)
	wait := l.Refresh
	if failure := c.Problem(l.Name); failure != nil {
		wait = a.backOff(failure, l.Refresh)
	} else {
		a.pause = 0
	}
	a.due = time.Now().Add(wait)
}

// pollCopy stores a list again if its file has been deleted, since a restart would lose it.
func (c *Catalog) pollCopy(l *List, a *attempt) {
	if !l.stored() || time.Now().Before(a.due) {
		return
	}
	if _, err := os.Stat(c.store.path(l.Name)); !errors.Is(err, fs.ErrNotExist) {
		return
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.get(l.Name) != l {
		return
	}
	err := c.store.save(l)
	if err == nil {
		c.cfg.Logger.Warn("stored a list again, as its copy was missing", "name", l.Name)
	} else {
		err = fmt.Errorf("list %s is in force, but its stored copy is missing and cannot be written: %w", l.Name, err)
		a.due = time.Now().Add(retryStoring)
	}
	c.cfg.OnProblem("copy of "+l.Name, err)
}

// refresh records what came of reading old's source, unless a command has replaced old meanwhile.
func (c *Catalog) refresh(old, next *List, err error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.get(old.Name) != old {
		return
	}
	if errors.Is(err, errUnchanged) {
		c.set(old.Name, old, nil)
		return
	}
	if err == nil {
		err = c.admit(next)
	}
	if err != nil {
		c.set(old.Name, old, err)
		return
	}
	// A copy that cannot be removed now goes at the next start.
	_ = c.removeRelieved()
	_ = c.cfg.OnChange() // The firewall shows a failure in its status, and retries.
	added, _ := next.Set.Without(old.Set, 0)
	if removed := old.Set.Len() + added - next.Set.Len(); added+removed > 0 {
		c.cfg.Logger.Info("list updated", "name", next.Name, "entries", next.Set.Len(), "added", added, "removed", removed)
	}
}
