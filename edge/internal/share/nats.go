package share

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	callTimeout = 5 * time.Second
	// A silent server is given up after three of these.
	pingEvery = 2 * time.Second
	// Keys age out of a bucket that we create, so that it never fills with the
	// remains of deleted keys and retired hosts. Live ones are written again in time.
	bucketTTL     = 48 * time.Hour
	entriesAtOnce = 256
)

var errDisconnected = errors.New("the connection was lost")

// Login is what it takes to reach the bucket, with the contents of the files that a Config names.
type Login struct {
	Servers                      []string
	Bucket, Host, User, Password string
	CA, Cert, Key, Credentials   []byte
}

// Entry is a key's value, which is nil once the key is deleted.
type Entry struct {
	Key     string
	Value   []byte
	Created time.Time `json:",omitzero"`
	// CaughtUp comes once, with no key, after all that the bucket already held.
	CaughtUp bool `json:",omitzero"`
}

// Bucket is one connection to the key-value bucket that holds the bans.
type Bucket interface {
	// Read waits for the next entries.
	Read(context.Context) ([]Entry, error)
	Write(context.Context, Entry) error
	// Check fails if the bucket has been deleted or replaced, which Read does not notice. It returns how long keys last.
	Check(context.Context) (time.Duration, error)
	Close()
}

func (l Login) options() ([]nats.Option, error) {
	options := []nats.Option{
		nats.Name("hv-edge " + l.Host), nats.PingInterval(pingEvery), nats.Timeout(callTimeout), nats.UserInfo(l.User, l.Password),
		// Each new connection starts by reading the whole bucket, which a quiet reconnection would skip.
		nats.NoReconnect(),
		// The default prints to standard error. What matters fails a call too.
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
	secure := &tls.Config{MinVersion: tls.VersionTLS12}
	if l.CA != nil {
		if secure.RootCAs = x509.NewCertPool(); !secure.RootCAs.AppendCertsFromPEM(l.CA) {
			return nil, errors.New("ca_file holds no PEM certificate")
		}
	}
	if l.Cert != nil {
		certificate, err := tls.X509KeyPair(l.Cert, l.Key)
		if err != nil {
			return nil, fmt.Errorf("client_cert_file: %w", err)
		}
		secure.Certificates = []tls.Certificate{certificate}
	}
	if l.CA != nil || l.Cert != nil {
		options = append(options, nats.Secure(secure))
	}
	if l.Credentials != nil {
		options = append(options, nats.UserCredentialBytes(l.Credentials))
	}
	return options, nil
}

type natsBucket struct {
	conn    *nats.Conn
	closed  chan struct{}
	keys    jetstream.KeyValue
	watcher jetstream.KeyWatcher
	created time.Time
}

// Connect opens the bucket, and makes it if there is none. It stays open until ctx ends at the latest.
func Connect(ctx context.Context, login Login) (Bucket, error) {
	options, err := login.options()
	if err != nil {
		return nil, err
	}
	b := &natsBucket{closed: make(chan struct{})}
	if b.conn, err = nats.Connect(strings.Join(login.Servers, ","), append(options, nats.ClosedHandler(func(*nats.Conn) { close(b.closed) }))...); err != nil {
		return nil, err
	}
	if err := b.explain(b.open(ctx, login.Bucket)); err != nil {
		b.conn.Close()
		return nil, err
	}
	return b, nil
}

func (b *natsBucket) open(ctx context.Context, name string) error {
	js, err := jetstream.New(b.conn, jetstream.WithDefaultTimeout(callTimeout))
	if err != nil {
		return err
	}
	if b.keys, err = js.KeyValue(ctx, name); errors.Is(err, jetstream.ErrBucketNotFound) {
		b.keys, err = js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: name, TTL: bucketTTL, MaxValueSize: maxRecordBytes})
	}
	if err == nil {
		_, err = b.Check(ctx)
	}
	if err == nil {
		b.watcher, err = b.keys.WatchAll(ctx)
	}
	return err
}

// explain finds the cause of a timeout: the server does not answer a forbidden request, and says why on the side.
func (b *natsBucket) explain(err error) error {
	if last := b.conn.LastError(); errors.Is(err, context.DeadlineExceeded) && errors.Is(last, nats.ErrPermissionViolation) {
		return last
	}
	return err
}

func (b *natsBucket) Check(ctx context.Context) (time.Duration, error) {
	status, err := b.keys.Status(ctx)
	if err != nil {
		return 0, b.explain(err)
	}
	created := status.(*jetstream.KeyValueBucketStatus).StreamInfo().Created
	if b.created = cmp.Or(b.created, created); !created.Equal(b.created) {
		return 0, errors.New("the bucket was replaced")
	}
	return status.TTL(), nil
}

func (b *natsBucket) Read(ctx context.Context) (entries []Entry, err error) {
	for updates := b.watcher.Updates(); len(entries) == 0 || len(updates) > 0 && len(entries) < entriesAtOnce; {
		select {
		case entry, open := <-updates:
			switch {
			case !open:
				return nil, cmp.Or(b.conn.LastError(), errDisconnected)
			case entry == nil:
				entries = append(entries, Entry{CaughtUp: true})
			case entry.Operation() == jetstream.KeyValuePut:
				// One byte too many is enough for the record to be refused.
				entries = append(entries, Entry{Key: entry.Key(), Value: entry.Value()[:min(len(entry.Value()), maxRecordBytes+1)], Created: entry.Created()})
			default:
				entries = append(entries, Entry{Key: entry.Key()})
			}
		case <-b.closed:
			return nil, cmp.Or(b.conn.LastError(), errDisconnected)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return entries, nil
}

func (b *natsBucket) Write(ctx context.Context, e Entry) error {
	if e.Value == nil {
		return b.explain(b.keys.Delete(ctx, e.Key))
	}
	_, err := b.keys.Put(ctx, e.Key, e.Value)
	return b.explain(err)
}

func (b *natsBucket) Close() {
	b.conn.Close()
	// The library keeps its goroutine and its buffers for as long as it has an entry to hand over.
	for open := true; open; {
		_, open = <-b.watcher.Updates()
	}
}
