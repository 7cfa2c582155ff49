package share

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

const (
	reconnectAfter = time.Second
	checkEvery     = 10 * time.Second
	stalledAfter   = 30 * time.Second
	writesAtOnce   = 32
	refreshEvery   = time.Minute
)

var (
	errRestart = errors.New("restart")
	errStalled = errors.New("the server stopped sending the bucket")
)

// Connector is [Connect], run where a server's bytes can do little harm.
type Connector func(context.Context, Login) (Bucket, error)

// Run keeps the replica and the bucket in step until ctx ends. changes must
// follow the ban table. It reports nil once it has caught up, and else why
// it has not. A signal on restart makes it read the whole bucket again.
func Run(ctx context.Context, config Config, connect Connector, r *Replica, changes *bans.Feed, restart <-chan struct{}, report func(error)) {
	heartbeat := fmt.Appendf(nil, `{"v":%d,"process":%q}`, formatVersion, rand.Text())
	for {
		s := &session{replica: r, heartbeat: heartbeat, changes: changes, restart: restart, written: map[key]written{}}
		err := s.run(ctx, &config, connect, func() { report(nil) })
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errRestart) {
			continue
		}
		report(err)
		// The next session reads the whole table anyway.
		changes.Take()
		select {
		case <-ctx.Done():
			return
		case <-time.After(reconnectAfter):
		}
	}
}

// session is one connection's work.
type session struct {
	replica *Replica
	changes *bans.Feed
	restart <-chan struct{}
	// heartbeat tells this process from another that has our name.
	heartbeat []byte
	bucket    Bucket
	unread    []Entry
	ttl       time.Duration

	mu sync.Mutex
	// written is what the bucket holds under our name.
	written map[key]written
}

type written struct {
	value []byte
	at    time.Time
}

func (s *session) run(ctx context.Context, config *Config, connect Connector, caughtUp func()) error {
	login, err := config.login()
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	if s.bucket, err = connect(ctx, login); err != nil {
		return err
	}
	defer s.bucket.Close()
	if s.ttl, err = s.bucket.Check(ctx); err != nil {
		return err
	}
	// Reading comes first, so that a ban that was lifted in our absence is not published again.
	stall := time.AfterFunc(stalledAfter, func() { fail(errStalled) })
	err = s.catchUp(ctx, func() { stall.Reset(stalledAfter) })
	if stall.Stop(); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	// This also keeps a host that may not write from passing for healthy.
	if err := s.greet(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	var reader sync.WaitGroup
	defer reader.Wait()
	reader.Go(func() { fail(s.follow(ctx)) })
	caughtUp()
	fail(s.publishChanges(ctx))
	return context.Cause(ctx)
}

func (s *session) follow(ctx context.Context) error {
	for {
		entry, err := s.next(ctx)
		if err != nil {
			return err
		}
		if k, ok := parseKey(entry.Key); ok && k.host != s.replica.host {
			s.replica.receive(time.Now(), k, entry.Value)
		} else if entry.Key == s.heartbeatKey() && entry.Value != nil && !bytes.Equal(entry.Value, s.heartbeat) {
			s.replica.meetTwin(time.Now())
		}
	}
}

// HeartbeatSuffix ends the key that each host writes once a minute.
const HeartbeatSuffix = ".here"

func (s *session) heartbeatKey() string { return s.replica.host + HeartbeatSuffix }

func (s *session) greet(ctx context.Context) error {
	if err := s.bucket.Write(ctx, Entry{Key: s.heartbeatKey(), Value: s.heartbeat}); err != nil {
		return fmt.Errorf("write the key %s: %w", s.heartbeatKey(), err)
	}
	return nil
}

func (s *session) next(ctx context.Context) (entry Entry, err error) {
	for len(s.unread) == 0 {
		if s.unread, err = s.bucket.Read(ctx); err != nil {
			return entry, err
		}
	}
	entry, s.unread = s.unread[0], s.unread[1:]
	return entry, nil
}

func (s *session) catchUp(ctx context.Context, progress func()) error {
	present := map[key]struct{}{}
	for {
		entry, err := s.next(ctx)
		if err != nil {
			return err
		}
		if entry.CaughtUp {
			break
		}
		progress()
		// A key that changes meanwhile comes twice, perhaps as a deletion.
		switch k, ok := parseKey(entry.Key); {
		case !ok:
		case k.host != s.replica.host:
			// Nothing is enforced yet, so that no ban holds for a moment before its unban is read.
			if s.replica.stage(time.Now(), k, entry.Value) {
				present[k] = struct{}{}
			}
		case entry.Value == nil:
			delete(s.written, k)
		default:
			s.written[k] = written{entry.Value, entry.Created}
			s.changes.Add(k.prefix)
		}
	}
	now := time.Now()
	s.replica.keepOnly(now, present)
	s.changes.Add(s.replica.ownPrefixes(now)...)
	return nil
}

func (s *session) publishChanges(ctx context.Context) (err error) {
	check, refresh := time.NewTicker(checkEvery), time.NewTicker(refreshEvery)
	defer check.Stop()
	defer refresh.Stop()
	for err == nil {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.changes.Wake():
			err = s.publish(ctx, s.changes.Take())
		case <-s.restart:
			return errRestart
		case <-check.C:
			s.ttl, err = s.bucket.Check(ctx)
		case <-refresh.C:
			// This deletes what has ended, and renews what the bucket would otherwise age out.
			for k := range s.written {
				s.changes.Add(k.prefix)
			}
			err = s.greet(ctx)
		}
	}
	return err
}

func (s *session) publish(ctx context.Context, prefixes []netip.Prefix) error {
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(writesAtOnce)
	for _, prefix := range prefixes {
		for _, kind := range []kind{banKind, unbanKind} {
			k, now := key{s.replica.host, kind, prefix}, time.Now()
			value := s.replica.ownValue(now, k)
			s.mu.Lock()
			old, exists := s.written[k]
			s.mu.Unlock()
			if ageing := exists && s.ttl > 0 && now.Sub(old.at) > s.ttl/2; ageing || !bytes.Equal(value, old.value) {
				writes.Go(func() error { return s.write(ctx, k, value) })
			}
		}
	}
	return writes.Wait()
}

func (s *session) write(ctx context.Context, k key, value []byte) error {
	err := s.bucket.Write(ctx, Entry{Key: k.String(), Value: value})
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written[k] = (written{value, time.Now()}); value == nil {
		delete(s.written, k)
	}
	return err
}
