package store

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// listPage is how many locations one transaction lists, so that none lasts long.
const listPage = 1024

// Contents is all that is held at a location.
type Contents struct {
	Bundle
	Location bucket.Location // with only its ID, if its fields are not known
	Votes    []post.Feedback
}

func (t *txn) located(location wire.Hash) bool { return t.location(location).Span != 0 }

// location takes damaged fields for unknown ones, since they can be learnt again.
func (t *txn) location(id wire.Hash) (l bucket.Location) {
	if t.fields == nil || unpack(t.fields.Get(id[:]), &l) != nil {
		return bucket.Location{ID: id}
	}
	return l
}

// Page returns up to limit locations, in order of their ids, from the first that is not below from.
func (s *Store) Page(from []byte, limit int) (page []bucket.Location, err error) {
	err = s.view(func(t *txn) error {
		cursor := t.buckets.Cursor()
		for key, _ := cursor.Seek(from); key != nil && len(page) < limit; key, _ = cursor.Next() {
			page = append(page, t.location(wire.Hash(key)))
		}
		return nil
	})
	return page, err
}

// After returns where the Page that follows an id begins.
func After(id wire.Hash) []byte { return append(id[:], 0) }

// Each visits every location, outside any transaction, until visit fails.
func (s *Store) Each(visit func(bucket.Location) error) error {
	for from := []byte{}; ; {
		page, err := s.Page(from, listPage)
		if len(page) == 0 {
			return err
		}
		for _, l := range page {
			if err := visit(l); err != nil {
				return err
			}
		}
		from = After(page[len(page)-1].ID)
	}
}

// Contents returns what is at a location, perhaps nothing. It is no use of it.
func (s *Store) Contents(location wire.Hash) (c Contents, err error) {
	err = s.view(func(t *txn) error {
		c, err = t.contents(location)
		return err
	})
	return c, err
}

func (t *txn) contents(location wire.Hash) (c Contents, err error) {
	row, _, err := t.bucketRow(location)
	if err != nil {
		return c, err
	}
	c.Location, c.Overflowed = t.location(location), row.Overflowed
	if c.Posts, err = t.postsOf(location, row, bytes.Clone); err != nil {
		return c, err
	}
	c.Votes, err = t.votesOf(location)
	return c, err
}

// Release drops a location that others now hold, unless it has gained anything since c was read.
func (s *Store) Release(c Contents) (released bool, err error) {
	err = s.update(func(t *txn) error {
		now, err := t.contents(c.Location.ID)
		samePosts := slices.EqualFunc(now.Posts, c.Posts, func(a, b Post) bool { return a.ID() == b.ID() })
		if released = err == nil && samePosts && slices.Equal(now.Votes, c.Votes); !released {
			return cmp.Or(err, errUnchanged)
		}
		return t.drop(c.Location.ID)
	})
	return released && err == nil, err
}

// Locate notes a held location's fields. With those its posts can be opened: open
// returns each with its author and time, or false for one that does not belong there.
func (s *Store) Locate(l bucket.Location, open func(Post) (Post, bool)) error {
	return s.update(func(t *txn) error {
		if _, held, err := t.bucketRow(l.ID); !held || t.located(l.ID) {
			return cmp.Or(err, errUnchanged)
		}
		if err := t.fields.Put(l.ID[:], pack(l)); err != nil {
			return err
		}
		covered := false
		err := t.rewrite(l.ID, func(p Post) (Post, bool) {
			p, sound := open(p)
			covered = covered || s.takedowns.Load().covers(p)
			return p, sound && !s.takedowns.Load().covers(p)
		})
		if covered {
			return errors.Join(err, t.meta.Delete(purgedKey))
		}
		return err
	})
}

// rewrite replaces a held location's posts with those that keep returns, and drops the votes on the others.
func (t *txn) rewrite(location wire.Hash, keep func(Post) (Post, bool)) error {
	c, err := t.contents(location)
	if err != nil {
		return err
	}
	before, _, _ := t.bucketRow(location) // contents has read it
	row, kept := bucketRow{Used: before.Used, Overflowed: before.Overflowed}, map[wire.Hash]bool{}
	err = deleteRows(t.posts, location)
	for _, p := range c.Posts {
		if p, kept[p.ID()] = keep(p); kept[p.ID()] {
			err = errors.Join(err, t.posts.Put(append(location[:], row.Posts), packPost(p)))
			row.Posts, row.PostBytes = row.Posts+1, row.PostBytes+uint32(len(p.Bytes))
		}
	}
	if row.Posts == 0 && !row.Overflowed {
		return errors.Join(err, t.drop(location))
	}
	for _, vote := range c.Votes {
		if kept[vote.Post] {
			row.Votes++
		} else {
			err = errors.Join(err, t.feedback.Delete(voteKey(location, vote)))
		}
	}
	return errors.Join(err, t.deleteRow(location, before), t.putRow(location, row))
}
