package store

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// OverflowPosts is the most posts that a location holds before it overflows.
	OverflowPosts = 20
	// overflowBytes keeps a bundle small enough to heal or cache in one request.
	overflowBytes = 3 << 20

	// MaxPosts is what a bundle's header can count.
	MaxPosts = wire.MaxList
	// MaxBytes keeps a location's posts well within one response.
	MaxBytes = 8 << 20
)

// Post is an encoded post, which begins with its id.
type Post struct {
	Bytes  []byte
	Healed bool
	// Author and Time are known once the post has been opened, which takes its location's fields.
	Author wire.Hash
	Time   wire.Millis
}

// Opened reports whether the post's author and time are known.
func (p Post) Opened() bool { return p.Author != wire.Hash{} }

// ID returns the post's id.
func (p Post) ID() wire.Hash { return wire.Hash(p.Bytes) }

// Bundle is a location's posts, in order of arrival.
type Bundle struct {
	Posts      []Post
	Overflowed bool
}

// Index describes a location without its posts' content.
type Index struct {
	Held       bool // false for a location that was never written to
	IDs        []wire.Hash
	Bytes      int
	Overflowed bool
}

// Bundle returns a location's posts, perhaps none, and counts as a use of it.
func (s *Store) Bundle(location wire.Hash, now time.Time) (bundle Bundle, err error) {
	err = s.view(func(t *txn) error {
		row, held, err := t.bucketRow(location)
		if !held {
			return err
		}
		s.touch(location, now)
		bundle.Overflowed = row.Overflowed
		bundle.Posts, err = t.postsOf(location, row, bytes.Clone)
		bundle.Posts = s.WithoutBarred(bundle.Posts)
		return err
	})
	return bundle, err
}

// postsOf returns a location's posts, in the memory that keep gives them.
func (t *txn) postsOf(location wire.Hash, row bucketRow, keep func([]byte) []byte) (posts []Post, err error) {
	for _, value := range rowsOf(t.posts, location) {
		post, err := unpackPost(keep(value))
		if err != nil {
			return nil, &damageError{location, err}
		}
		posts = append(posts, post)
	}
	if len(posts) != int(row.Posts) {
		return nil, &damageError{location, fmt.Errorf("%w: posts are missing", ErrDamaged)}
	}
	return posts, nil
}

// Index describes a location.
func (s *Store) Index(location wire.Hash) (index Index, err error) {
	err = s.view(func(t *txn) error {
		row, held, err := t.bucketRow(location)
		index = Index{Held: held, IDs: t.postIDs(location), Bytes: int(row.PostBytes), Overflowed: row.Overflowed}
		return err
	})
	return index, err
}

// Append adds those of the posts that are new, fit and are not taken down, and
// counts them. If some are new and none fits, the error is ErrFull. The location
// may have only its ID. The quota takes it as last used at that time, or later.
func (s *Store) Append(l bucket.Location, posts []Post, used time.Time) (added int, err error) {
	location := l.ID
	err = s.change(l, used, func(t *txn, row *bucketRow) error {
		ids, outcome := t.postIDs(location), errUnchanged
		for _, post := range posts {
			if slices.Contains(ids, post.ID()) || s.takedowns.Load().covers(post) {
				continue
			}
			if row.Posts == MaxPosts || int(row.PostBytes)+len(post.Bytes) > MaxBytes {
				outcome = ErrFull
				continue
			}
			if err := t.posts.Put(append(location[:], row.Posts), packPost(post)); err != nil {
				return err
			}
			ids = append(ids, post.ID())
			row.Posts++
			row.PostBytes += uint32(len(post.Bytes))
			added++
		}
		if added == 0 {
			return outcome
		}
		row.Overflowed = row.Overflowed || row.Posts > OverflowPosts || row.PostBytes > overflowBytes
		return nil
	})
	if err != nil {
		return 0, err
	}
	return added, nil
}

// Overflow marks a location as overflowed, for good.
func (s *Store) Overflow(location bucket.Location, now time.Time) error {
	return s.change(location, now, func(_ *txn, row *bucketRow) error {
		row.Overflowed = true
		return nil
	})
}

func (t *txn) postIDs(location wire.Hash) (ids []wire.Hash) {
	for _, value := range rowsOf(t.posts, location) {
		ids = append(ids, wire.Hash(value[1:]))
	}
	return ids
}

// rowsOf yields a location's rows in order, in memory that lasts as long as the transaction.
func rowsOf(rows *bolt.Bucket, location wire.Hash) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		cursor := rows.Cursor()
		for key, value := cursor.Seek(location[:]); bytes.HasPrefix(key, location[:]); key, value = cursor.Next() {
			if !yield(key, value) {
				return
			}
		}
	}
}
