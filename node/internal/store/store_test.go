package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var (
	random = nodetest.NewRandom()
	epoch  = time.UnixMilli(1_800_000_000_000)
)

func at(seconds int) time.Time { return epoch.Add(time.Duration(seconds) * time.Second) }

func open(t *testing.T, path string, quota int64) *Store {
	s, err := Open(Config{Path: path, Quota: quota, NoSync: true})
	nodetest.Must(t, err)
	t.Cleanup(func() { nodetest.Must(t, s.Close()) })
	return s
}

func tempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "store.db") }

func add(t *testing.T, s *Store, location wire.Hash, size int, now time.Time) Post {
	t.Helper()
	p := Post{Bytes: random.Bytes(size), Healed: random.Bool()}
	_, err := s.Append(bucket.Location{ID: location}, []Post{p}, now)
	nodetest.Must(t, err)
	return p
}

func holds(t *testing.T, s *Store, location wire.Hash) bool {
	index, err := s.Index(location)
	nodetest.Must(t, err)
	return index.Held
}

func usage(t *testing.T, s *Store) Usage {
	u, err := s.Usage()
	nodetest.Must(t, err)
	return u
}

func TestQuotaEvictsWhatWasUsedLongestAgo(t *testing.T) {
	path := tempPath(t)
	s := open(t, path, 35_000)
	for i := range 3 {
		add(t, s, wire.Hash{0xf0 - byte(i)}, 10_000, at(i))
	}
	_, err := s.Bundle(wire.Hash{0xf0}, at(3))
	nodetest.Must(t, err)
	add(t, s, wire.Hash{1}, 10_000, at(4))
	if !holds(t, s, wire.Hash{0xf0}) || holds(t, s, wire.Hash{0xef}) || !holds(t, s, wire.Hash{0xee}) {
		t.Error("want the oldest location that was not read evicted")
	}
	if _, err := s.Append(bucket.Location{ID: wire.Hash{2}}, []Post{{Bytes: random.Bytes(40_000)}}, at(5)); !errors.Is(err, ErrFull) || usage(t, s).Locations != 3 {
		t.Errorf("a post over the whole quota got %v, and left %+v", err, usage(t, s))
	}

	_, err = s.Bundle(wire.Hash{0xee}, at(6))
	nodetest.Must(t, errors.Join(err, s.Tidy(), s.Close()))
	s = open(t, path, 15_000)
	nodetest.Must(t, s.Tidy())
	if !holds(t, s, wire.Hash{0xee}) || usage(t, s).Locations != 1 {
		t.Errorf("a lower quota left %+v", usage(t, s))
	}
}

// Whatever is written, read or evicted, the usage is what a recount of the rows gives.
func TestUsageIsExactAndTheFileStopsGrowing(t *testing.T) {
	const quota = 300_000
	path := tempPath(t)
	s := open(t, path, quota)
	for i := range 1500 {
		location := wire.Hash{byte(random.IntN(200))}
		p := add(t, s, location, 32+random.IntN(8000), at(i))
		vote := post.Feedback{FeedbackKey: post.FeedbackKey{Post: p.ID()}, Bits: 1}
		better, stray := vote, post.Feedback{Bits: 9}
		better.Bits++
		nodetest.Must(t, s.Merge(location, []post.Feedback{vote, better, vote, stray}, at(i)))
		_, err := s.Bundle(wire.Hash{byte(random.IntN(256))}, at(i)) // often a miss
		nodetest.Must(t, errors.Join(err, s.Merge(wire.Hash{255}, []post.Feedback{vote}, at(i))))
	}
	var counted Usage
	nodetest.Must(t, s.view(func(tx *txn) error {
		for table, rows := range map[*bolt.Bucket]*int64{tx.posts: &counted.Posts, tx.feedback: &counted.Feedback, tx.buckets: &counted.Locations, tx.order: new(int64)} {
			nodetest.Must(t, table.ForEach(func(key, value []byte) error {
				*rows++
				counted.Bytes += int64(16 + len(key) + len(value))
				return nil
			}))
		}
		return nil
	}))
	info, err := os.Stat(path)
	nodetest.Must(t, err)
	if got := usage(t, s); got != counted || got.Bytes > quota || got.Bytes < quota/2 || got.Posts != got.Feedback || info.Size() > 4*quota {
		t.Errorf("usage %+v, recounted %+v, file of %d bytes", got, counted, info.Size())
	}
}

func TestLocationOverflowsAndThenFills(t *testing.T) {
	s := open(t, tempPath(t), 1<<30)
	var want []Post
	for i := range MaxPosts {
		want = append(want, add(t, s, wire.Hash{}, 40, epoch))
		if index, err := s.Index(wire.Hash{}); err != nil || index.Overflowed != (i >= OverflowPosts) {
			t.Fatalf("post %d: got %+v, %v", i+1, index, err)
		}
	}
	if _, err := s.Append(bucket.Location{ID: wire.Hash{}}, []Post{{Bytes: random.Bytes(40)}}, epoch); !errors.Is(err, ErrFull) {
		t.Errorf("post 256 got %v", err)
	}
	if added, err := s.Append(bucket.Location{ID: wire.Hash{}}, want[:1], epoch); added != 0 || err != nil {
		t.Errorf("a repeat got %d, %v", added, err)
	}
	if got, err := s.Bundle(wire.Hash{}, epoch); err != nil || !slices.EqualFunc(got.Posts, want, samePost) {
		t.Errorf("the posts changed: %v", err)
	}
}

func samePost(a, b Post) bool { return reflect.DeepEqual(a, b) }

// written returns the bytes of a store that holds one post.
func written(t *testing.T, edit func(*txn) error) ([]byte, Post) {
	path := tempPath(t)
	s := open(t, path, 1<<20)
	p := add(t, s, wire.Hash{}, 5000, epoch)
	nodetest.Must(t, errors.Join(s.update(edit), s.Close()))
	content, err := os.ReadFile(path)
	nodetest.Must(t, err)
	return content, p
}

func unedited(*txn) error { return nil }

func TestUnreadableFileIsNamedAndLeftAlone(t *testing.T) {
	sound, _ := written(t, unedited)
	newer, _ := written(t, func(tx *txn) error { return tx.meta.Put(versionKey, binary.BigEndian.AppendUint32(nil, 7)) })
	metaPages := 2 * os.Getpagesize()
	for name, c := range map[string]struct {
		content []byte
		want    string
	}{
		"newer":       {newer, "newer hv-edge: it has format 7"},
		"noise":       {random.Bytes(len(sound)), "damaged"},
		"wiped pages": {append(sound[:metaPages:metaPages], make([]byte, len(sound))...), "damaged"},
		"cut short":   {sound[:metaPages], "damaged"},
		"a few bytes": {sound[:100], "damaged"},
	} {
		path := tempPath(t)
		nodetest.Must(t, os.WriteFile(path, c.content, 0o600))
		if _, err := Open(Config{Path: path}); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v", name, err)
		}
		if content, err := os.ReadFile(path); err != nil || !bytes.Equal(content, c.content) {
			t.Errorf("%s: the file was changed: %v", name, err)
		}
	}
}

func TestSecondOpenerIsTold(t *testing.T) {
	path := tempPath(t)
	open(t, path, 1)
	if _, err := Open(Config{Path: path}); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("got %v", err)
	}
}

func TestDamagedPostIsAnErrorAndNotAnEmptyBundle(t *testing.T) {
	content, p := written(t, unedited)
	path := tempPath(t)
	nodetest.Must(t, os.WriteFile(path, bytes.ReplaceAll(content, p.Bytes[100:116], make([]byte, 16)), 0o600))
	s := open(t, path, 1<<20)
	if _, err := s.Bundle(wire.Hash{}, epoch); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
	add(t, s, wire.Hash{1}, 100, epoch)
	if other, err := s.Bundle(wire.Hash{1}, epoch); err != nil || len(other.Posts) != 1 {
		t.Errorf("another location got %v", err)
	}
}

func TestRowsRoundTrip(t *testing.T) {
	for range 200 {
		want := bucketRow{wire.Millis(random.Uint64()), random.Bool(), uint8(random.Uint32()), random.Uint32(), random.Uint32()}
		p := Post{Bytes: random.Bytes(32 + random.IntN(100)), Healed: random.Bool()}
		if random.Bool() {
			p.Author, p.Time = wire.Hash(random.Bytes(32)), want.Used
		}
		var got bucketRow
		again, err := unpackPost(packPost(p))
		if err := errors.Join(err, unpack(pack(want), &got)); err != nil || got != want || !samePost(again, p) {
			t.Fatalf("got %+v and %+v, %v", got, again, err)
		}
	}
}

func FuzzRows(f *testing.F) {
	f.Add(make([]byte, 18))
	f.Add(make([]byte, 40))
	f.Fuzz(func(t *testing.T, content []byte) {
		for _, row := range [][]byte{content, withChecksum(slices.Clone(content))} {
			p, postErr := unpackPost(row)
			for _, err := range []error{postErr, unpack(row, new(bucketRow)), unpack(row, new(Usage))} {
				if err != nil && !errors.Is(err, ErrDamaged) {
					t.Errorf("got %v", err)
				}
			}
			if postErr == nil && p.ID() != wire.Hash(row[1:]) {
				t.Error("the id moved")
			}
		}
	})
}
