package store

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestEveryFormatOpens(t *testing.T) {
	for version := 1; version <= 1; version++ {
		s := open(t, nodetest.Stored(t, version, "store.db.gz"), 1<<20)
		var locations []wire.Hash
		nodetest.Must(t, s.view(func(tx *txn) error {
			return tx.order.ForEach(func(key, _ []byte) error { locations = append(locations, wire.Hash(key[8:])); return nil })
		}))
		var ids []string
		votes := 0
		for _, location := range locations {
			bundle, postsErr := s.Bundle(location, epoch)
			records, _, votesErr := s.Feedback(location)
			nodetest.Must(t, errors.Join(postsErr, votesErr))
			for _, p := range bundle.Posts {
				ids = append(ids, p.ID().String()[:8])
			}
			votes += len(records)
		}
		slices.Sort(ids)
		if u := usage(t, s); u != (Usage{3583, 2, 3, 1}) || votes != 1 || !slices.Equal(ids, []string{"75e06557", "75e06557", "9cc5f278"}) {
			t.Errorf("format %d: %+v, %d votes, posts %v", version, u, votes, ids)
		}
		add(t, s, locations[0], 100, epoch)
	}
}

func TestFormat1IsCopiedBeforeItsFirstWriteUntilATakedown(t *testing.T) {
	path := nodetest.Stored(t, 1, "store.db.gz")
	s := open(t, path, 1<<20)
	before, err := os.ReadFile(path)
	nodetest.Must(t, err)
	add(t, s, wire.Hash{1}, 100, epoch)
	add(t, s, wire.Hash{2}, 100, epoch)
	if kept, err := os.ReadFile(path + ".format-1"); err != nil || !slices.Equal(kept, before) {
		t.Errorf("the copy has %d of %d bytes, or others: %v", len(kept), len(before), err)
	}
	nodetest.Must(t, errors.Join(s.TakeDown(Takedown{ID: wire.Hash{3}}), s.Tidy()))
	if _, err := os.Stat(path + ".format-1"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("after a takedown: %v", err)
	}
}

func TestFormat2OpensWithItsTimelinesAndTakedowns(t *testing.T) {
	path := nodetest.Stored(t, 2, "store.db.gz")
	nodetest.Must(t, os.Rename(nodetest.Stored(t, 2, "takedowns"), filepath.Join(filepath.Dir(path), "takedowns")))
	s := open(t, path, 1<<20)
	var located, opened, posts int
	nodetest.Must(t, s.Each(func(l bucket.Location) error {
		c, err := s.Contents(l.ID)
		if l.Validate() == nil {
			located++
		}
		for _, p := range c.Posts {
			if posts++; p.Opened() && l.Holds(p.Time) {
				opened++
			}
		}
		return err
	}))
	if u := usage(t, s); u != (Usage{17074, 7, 9, 1}) || located != 5 || posts != 9 || opened != 6 {
		t.Errorf("%+v; %d located; %d of %d posts opened", u, located, opened, posts)
	}
	if list := s.Takedowns(); len(list) != 1 || list[0].ID.String()[:12] != "1d94cab79fbc" {
		t.Errorf("takedowns: %v", list)
	}
}
