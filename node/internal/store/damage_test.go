package store

import (
	"errors"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func spoil(t *testing.T, s *Store, location wire.Hash, rows func(*txn) *bolt.Bucket) {
	nodetest.Must(t, s.update(func(tx *txn) error {
		key, value := rows(tx).Cursor().Seek(location[:])
		return rows(tx).Put(key, make([]byte, len(value)+1))
	}))
}

func buckets(tx *txn) *bolt.Bucket { return tx.buckets }

func TestDamagedLocationFailsOnceAndCanBeHealed(t *testing.T) {
	for name, rows := range map[string]func(*txn) *bolt.Bucket{
		"post":  func(tx *txn) *bolt.Bucket { return tx.posts },
		"vote":  func(tx *txn) *bolt.Bucket { return tx.feedback },
		"shelf": buckets,
	} {
		t.Run(name, func(t *testing.T) {
			s, sound, damaged := open(t, tempPath(t), 1<<20), wire.Hash{1}, wire.Hash{2}
			add(t, s, sound, 100, epoch)
			before := usage(t, s)
			p := add(t, s, damaged, 100, epoch)
			nodetest.Must(t, s.Merge(damaged, []post.Feedback{{FeedbackKey: post.FeedbackKey{Post: p.ID(), Type: 1}, Bits: 3}}, epoch))
			spoil(t, s, damaged, rows)

			read := func() (Bundle, error) {
				bundle, postsErr := s.Bundle(damaged, epoch)
				_, _, votesErr := s.Feedback(damaged)
				return bundle, errors.Join(postsErr, votesErr)
			}
			if _, err := read(); !errors.Is(err, ErrDamaged) {
				t.Fatalf("the first read got %v", err)
			}
			if after := usage(t, s); after != before || holds(t, s, damaged) || !holds(t, s, sound) {
				t.Errorf("usage is %+v, want only the sound location's %+v", after, before)
			}
			_, err := s.Append(bucket.Location{ID: damaged}, []Post{p}, epoch)
			nodetest.Must(t, err)
			if bundle, err := read(); err != nil || len(bundle.Posts) != 1 {
				t.Errorf("after healing, got %d posts and %v", len(bundle.Posts), err)
			}
		})
	}
}

func TestDamagedLocationDoesNotBlockEviction(t *testing.T) {
	s := open(t, tempPath(t), 25_000)
	add(t, s, wire.Hash{1}, 10_000, at(1))
	add(t, s, wire.Hash{2}, 10_000, at(2))
	spoil(t, s, wire.Hash{1}, buckets)
	if _, err := s.Append(bucket.Location{ID: wire.Hash{3}}, []Post{{Bytes: random.Bytes(10_000)}}, at(3)); !errors.Is(err, ErrDamaged) {
		t.Fatalf("got %v", err)
	}
	add(t, s, wire.Hash{3}, 10_000, at(3))
	add(t, s, wire.Hash{4}, 10_000, at(4))
	if u := usage(t, s); u.Locations != 2 || holds(t, s, wire.Hash{2}) {
		t.Errorf("usage is %+v", u)
	}
}
