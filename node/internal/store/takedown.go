package store

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// MaxTakedowns bounds the list. Each id on it may be tried as a password.
const MaxTakedowns = 10_000

// Takedown bars a post, or every post of an author. Both ids are hashes, so one cannot be mistaken for the other.
type Takedown struct {
	ID     wire.Hash `json:"id"`
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
}

// takedowns never changes once it is in use.
type takedowns map[wire.Hash]Takedown

func (d takedowns) has(id wire.Hash) bool {
	_, barred := d[id]
	return barred
}

func (d takedowns) covers(p Post) bool { return d.has(p.ID()) || p.Opened() && d.has(p.Author) }

func (s *Store) loadTakedowns(t *txn) error {
	if t.takedowns == nil {
		return nil
	}
	all := takedowns{}
	defer s.takedowns.Store(&all)
	return t.takedowns.ForEach(func(key, value []byte) error {
		// The key is what bars, so a damaged note does not lift it.
		d, _ := wire.ParseJSON[Takedown](value)
		d.ID = wire.Hash(key)
		all[d.ID] = d
		return nil
	})
}

// Barred reports whether any of those posts or authors is taken down.
func (s *Store) Barred(ids ...wire.Hash) bool {
	return slices.ContainsFunc(ids, s.takedowns.Load().has)
}

// Takedowns lists them, oldest first.
func (s *Store) Takedowns() []Takedown {
	return slices.SortedFunc(maps.Values(*s.takedowns.Load()), func(a, b Takedown) int { return a.Time.Compare(b.Time) })
}

// TakeDown bars an id from now on. Purge removes what it covers.
func (s *Store) TakeDown(d Takedown) error {
	return s.editTakedowns(func(t *txn) error {
		if all := *s.takedowns.Load(); len(all) >= MaxTakedowns && !all.has(d.ID) {
			return fmt.Errorf("there are already %d takedowns, which is the limit", MaxTakedowns)
		}
		return errors.Join(t.takedowns.Put(d.ID[:], wire.JSON(d)), t.meta.Put(purgeKey, []byte{1}))
	})
}

// Undo lifts a takedown.
func (s *Store) Undo(id wire.Hash) error {
	return s.editTakedowns(func(t *txn) error {
		if !s.Barred(id) {
			return fmt.Errorf("%v is not taken down", id)
		}
		return t.takedowns.Delete(id[:])
	})
}

func (s *Store) editTakedowns(edit func(*txn) error) error {
	defer s.maintain()()
	defer s.freeze()()
	if err := s.commit(edit); err != nil {
		return err
	}
	return s.db.View(func(tx *bolt.Tx) error { return within(tx, s.loadTakedowns) })
}

func (s *Store) finishPurge() error {
	due := false
	err := s.view(func(t *txn) error {
		due = t.meta.Get(purgeKey) != nil
		return nil
	})
	if due {
		_, err = s.Purge()
	}
	return err
}

// Purge removes every post that is taken down, and wipes the file's free pages. It counts the copies removed.
func (s *Store) Purge() (removed int, err error) {
	defer s.maintain()()
	barred := s.Barring()
	err = s.Each(func(l bucket.Location) error {
		c, err := s.Contents(l.ID)
		if _, dropped := errors.AsType[*damageError](err); dropped {
			return nil
		}
		if err != nil || !slices.ContainsFunc(c.Posts, barred) {
			return err
		}
		return s.update(func(t *txn) error {
			if _, held, err := t.bucketRow(l.ID); !held {
				return cmp.Or(err, errUnchanged)
			}
			return t.rewrite(l.ID, func(p Post) (Post, bool) {
				if !barred(p) {
					return p, true
				}
				removed++
				return p, false
			})
		})
	})
	if err != nil {
		return removed, err
	}
	defer s.freeze()()
	if err := s.wipeFreePages(); err != nil {
		return removed, fmt.Errorf("wiping the store's free pages: %w", err)
	}
	return removed, s.commit(func(t *txn) error { return t.meta.Delete(purgeKey) })
}

// Barring returns a test for the posts that are now taken down. It also knows
// unopened ones by their author, whose id opens all that honest software writes.
func (s *Store) Barring() func(Post) bool {
	all := *s.takedowns.Load()
	return func(p Post) bool {
		if p.Opened() || all.covers(p) {
			return all.covers(p)
		}
		sealed, err := post.Parse(p.Bytes)
		if err != nil {
			return false
		}
		for id := range all {
			if opened, err := sealed.Open(id); err == nil && all.has(opened.Author()) {
				return true
			}
		}
		return false
	}
}
