package store

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// MaxTakedowns bounds the list. Each id on it may be tried as a password.
const MaxTakedowns = 10_000

// maxTakedownsBytes is enough for a full list, even if JSON must escape all of each reason.
const maxTakedownsBytes = 16 << 20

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

// The list has a file of its own, so that it outlives a store that is moved away.
var takedownsFormat = diskfile.Format{Name: "takedowns", Version: 1}

func (s *Store) takedownsPath() string {
	return filepath.Join(filepath.Dir(s.config.Path), takedownsFormat.Name)
}

func (s *Store) loadTakedowns() error {
	all := takedowns{}
	s.takedowns.Store(&all)
	body, err := takedownsFormat.Read(s.takedownsPath(), maxTakedownsBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var list []Takedown
	if err := json.Unmarshal(body, &list); err != nil {
		return fmt.Errorf("%s: %w: %w", s.takedownsPath(), diskfile.ErrDamaged, err)
	}
	for _, d := range list {
		if d.ID == (wire.Hash{}) {
			return fmt.Errorf("%s: %w: a takedown has no id", s.takedownsPath(), diskfile.ErrDamaged)
		}
		all[d.ID] = d
	}
	return nil
}

// Barred reports whether any of those posts or authors is taken down.
func (s *Store) Barred(ids ...wire.Hash) bool {
	return slices.ContainsFunc(ids, s.takedowns.Load().has)
}

// WithoutBarred removes the posts that are taken down. The store has those until Purge reaches them, which can take minutes.
func (s *Store) WithoutBarred(posts []Post) []Post {
	return slices.DeleteFunc(posts, s.takedowns.Load().covers)
}

// Takedowns lists them, oldest first.
func (s *Store) Takedowns() []Takedown {
	return slices.SortedFunc(maps.Values(*s.takedowns.Load()), older)
}

func older(a, b Takedown) int { return cmp.Or(a.Time.Compare(b.Time), bytes.Compare(a.ID[:], b.ID[:])) }

func (s *Store) takedownsDigest() []byte {
	digest := wire.Sum(wire.JSON(s.Takedowns()))
	return digest[:]
}

// TakeDown bars an id from now on. Purge removes what it covers.
func (s *Store) TakeDown(d Takedown) error {
	if d.ID == (wire.Hash{}) {
		return errors.New("no post or author has an id of all zeros")
	}
	return s.editTakedowns(func(all takedowns) error {
		if len(all) >= MaxTakedowns && !all.has(d.ID) {
			return fmt.Errorf("there are already %d takedowns, which is the limit", MaxTakedowns)
		}
		all[d.ID] = d
		return nil
	})
}

// Undo lifts a takedown.
func (s *Store) Undo(id wire.Hash) error {
	return s.editTakedowns(func(all takedowns) error {
		if !all.has(id) {
			return fmt.Errorf("%v is not taken down", id)
		}
		delete(all, id)
		return nil
	})
}

func (s *Store) editTakedowns(edit func(takedowns) error) error {
	defer s.maintain()()
	defer s.freeze()()
	all := maps.Clone(*s.takedowns.Load())
	if err := edit(all); err != nil {
		return err
	}
	if err := takedownsFormat.Replace(s.takedownsPath(), wire.JSON(slices.SortedFunc(maps.Values(all), older))); err != nil {
		return err
	}
	s.takedowns.Store(&all)
	s.revision.Add(1)
	return nil
}

func (s *Store) finishPurge() error {
	due := false
	err := s.view(func(t *txn) error {
		due = len(*s.takedowns.Load()) > 0 && !bytes.Equal(t.meta.Get(purgedKey), s.takedownsDigest())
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
	if err := s.dropOldFormat(); err != nil {
		return removed, err
	}
	return removed, s.commit(func(t *txn) error { return t.meta.Put(purgedKey, s.takedownsDigest()) })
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
