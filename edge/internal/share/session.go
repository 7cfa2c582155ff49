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

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

const (
	callTimeout    = 5 * time.Second
	reconnectAfter = time.Second
	checkEvery     = 10 * time.Second
	stalledAfter   = 30 * time.Second
	writesAtOnce   = 32
	// Keys age out of a bucket that we create, so that it never fills with the
	// remains of deleted keys and retired hosts. Live ones are written again in time.
	bucketTTL    = 48 * time.Hour
	refreshEvery = time.Minute
)

var (
	errDisconnected = errors.New("the connection was lost")
	errRestart      = errors.New("restart")
	errStalled      = errors.New("the server stopped sending the bucket")
)

// Run keeps the replica and the bucket in step until ctx ends. changes must
// follow the ban table. It reports nil once it has caught up, and else why
// it has not. A signal on restart makes it read the whole bucket again.
func Run(ctx context.Context, config Config, r *Replica, changes *bans.Feed, restart <-chan struct{}, report func(error)) {
	heartbeat := fmt.Appendf(nil, `{"v":%d,"process":%q}`, formatVersion, rand.Text())
	for {
		s := &session{replica: r, heartbeat: heartbeat, changes: changes, restart: restart, written: map[key]written{}}
		err := s.run(ctx, &config, func() { report(nil) })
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
	bucket    jetstream.KeyValue
	created   time.Time
	ttl       time.Duration

	mu sync.Mutex
	// written is what the bucket holds under our name.
	written map[key]written
}

type written struct {
	value []byte
	at    time.Time
}

func (s *session) run(ctx context.Context, config *Config, caughtUp func()) (err error) {
	conn, err := config.connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	defer func() {
		// The server does not answer a forbidden request, and says why on the side.
		if last := conn.LastError(); errors.Is(err, context.DeadlineExceeded) && errors.Is(last, nats.ErrPermissionViolation) {
			err = last
		}
	}()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	conn.SetClosedHandler(func(c *nats.Conn) { fail(cmp.Or(c.LastError(), errDisconnected)) })
	if err := s.openBucket(ctx, conn, config.Bucket); err != nil {
		return err
	}
	watcher, err := s.bucket.WatchAll(ctx)
	if err != nil {
		return err
	}
	defer func() { go drain(watcher) }()
	// Reading comes first, so that a ban that was lifted in our absence is not published again.
	stall := time.AfterFunc(stalledAfter, func() { fail(errStalled) })
	err = s.catchUp(ctx, watcher, func() { stall.Reset(stalledAfter) })
	if stall.Stop(); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	// This also keeps a host that may not write from passing for healthy.
	if err := s.greet(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	var reader sync.WaitGroup
	defer reader.Wait()
	reader.Go(func() {
		for entry, err := next(ctx, watcher); err == nil; entry, err = next(ctx, watcher) {
			if k, ok := parseKey(entry.Key()); ok && k.host != s.replica.host {
				s.replica.receive(time.Now(), k, valueOf(entry))
			} else if entry.Key() == s.heartbeatKey() && valueOf(entry) != nil && !bytes.Equal(entry.Value(), s.heartbeat) {
				s.replica.meetTwin(time.Now())
			}
		}
		fail(errDisconnected)
	})
	caughtUp()
	fail(s.publishChanges(ctx))
	return context.Cause(ctx)
}

func (s *session) heartbeatKey() string { return s.replica.host + ".here" }

func (s *session) greet(ctx context.Context) error {
	if _, err := s.bucket.Put(ctx, s.heartbeatKey(), s.heartbeat); err != nil {
		return fmt.Errorf("write the key %s: %w", s.heartbeatKey(), err)
	}
	return nil
}

func (s *session) openBucket(ctx context.Context, conn *nats.Conn, name string) error {
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(callTimeout))
	if err != nil {
		return err
	}
	if s.bucket, err = js.KeyValue(ctx, name); errors.Is(err, jetstream.ErrBucketNotFound) {
		s.bucket, err = js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: name, TTL: bucketTTL, MaxValueSize: maxRecordBytes})
	}
	if err != nil {
		return err
	}
	return s.checkBucket(ctx)
}

// checkBucket fails if the bucket has been deleted or replaced, which a watch does not notice.
func (s *session) checkBucket(ctx context.Context) error {
	status, err := s.bucket.Status(ctx)
	if err != nil {
		return err
	}
	created := status.(*jetstream.KeyValueBucketStatus).StreamInfo().Created
	if !s.created.IsZero() && !created.Equal(s.created) {
		return errors.New("the bucket was replaced")
	}
	s.created, s.ttl = created, status.TTL()
	return nil
}

// next returns a nil entry, once, at the end of what the bucket already held.
func next(ctx context.Context, watcher jetstream.KeyWatcher) (jetstream.KeyValueEntry, error) {
	select {
	case entry, open := <-watcher.Updates():
		if !open {
			return nil, errDisconnected
		}
		return entry, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// drain frees the library's goroutine and its buffers, which stay for as long as it has an entry to hand over.
func drain(watcher jetstream.KeyWatcher) {
	for open := true; open; {
		_, open = <-watcher.Updates()
	}
}

func valueOf(entry jetstream.KeyValueEntry) []byte {
	if entry.Operation() != jetstream.KeyValuePut {
		return nil
	}
	return entry.Value()
}

func (s *session) catchUp(ctx context.Context, watcher jetstream.KeyWatcher, progress func()) error {
	present := map[key]struct{}{}
	for {
		entry, err := next(ctx, watcher)
		if err != nil {
			return err
		}
		if entry == nil {
			break
		}
		progress()
		// A key that changes meanwhile comes twice, perhaps as a deletion.
		switch k, ok := parseKey(entry.Key()); {
		case !ok:
		case k.host != s.replica.host:
			// Nothing is enforced yet, so that no ban holds for a moment before its unban is read.
			if s.replica.stage(time.Now(), k, valueOf(entry)) {
				present[k] = struct{}{}
			}
		case valueOf(entry) == nil:
			delete(s.written, k)
		default:
			s.written[k] = written{entry.Value(), entry.Created()}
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
			err = s.checkBucket(ctx)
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

func (s *session) write(ctx context.Context, k key, value []byte) (err error) {
	if value == nil {
		err = s.bucket.Delete(ctx, k.String())
	} else {
		_, err = s.bucket.Put(ctx, k.String(), value)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written[k] = (written{value, time.Now()}); value == nil {
		delete(s.written, k)
	}
	return err
}
