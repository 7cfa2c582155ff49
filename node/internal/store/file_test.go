package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/post/posttest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func fileHas(t *testing.T, s *Store, p Post) bool {
	content, err := os.ReadFile(s.Path())
	nodetest.Must(t, err)
	return slices.ContainsFunc([]int{40, len(p.Bytes) / 2, len(p.Bytes) - 32}, func(at int) bool { return bytes.Contains(content, p.Bytes[at:at+32]) })
}

func TestATakedownLeavesNoTraceAndOutlivesARestart(t *testing.T) {
	path, author := tempPath(t), wire.Hash{0xaa}
	s := open(t, path, 1<<30)
	var gone, kept []Post
	for i := range 300 {
		p := Post{Bytes: random.Bytes(100 + random.IntN(12_000)), Author: wire.Hash{byte(1 + i%3)}}
		if i%10 == 0 {
			p.Author, gone = author, append(gone, p)
		} else {
			kept = append(kept, p)
		}
		_, err := s.Append(bucket.Location{ID: wire.Hash{byte(i % 37)}}, []Post{p}, epoch)
		nodetest.Must(t, errors.Join(err, s.Merge(wire.Hash{byte(i % 37)}, []post.Feedback{{FeedbackKey: post.FeedbackKey{Post: p.ID()}}}, epoch)))
	}
	one := kept[0]
	gone, kept = append(gone, one), kept[1:]
	// The process ends before it has removed anything.
	nodetest.Must(t, errors.Join(s.TakeDown(Takedown{ID: author}), s.TakeDown(Takedown{ID: one.ID()}), s.Close()))
	s = open(t, path, 1<<30)
	nodetest.Must(t, s.Tidy())
	if slices.ContainsFunc(gone, func(p Post) bool { return fileHas(t, s, p) }) {
		t.Error("the file still has some of a post that was taken down")
	}
	again := []Post{one, {Bytes: random.Bytes(100), Author: author}}
	if added, err := s.Append(bucket.Location{}, again, epoch); added != 0 || err != nil {
		t.Errorf("%d came back, %v", added, err)
	}
	nodetest.Must(t, errors.Join(s.Undo(author), s.Close()))

	s = open(t, path, 1<<30)
	read := 0
	nodetest.Must(t, s.Each(func(l bucket.Location) error {
		c, err := s.Contents(l.ID)
		read += len(c.Posts)
		return err
	}))
	if u := usage(t, s); read != len(kept) || u.Posts != int64(read) || u.Feedback != u.Posts {
		t.Errorf("%d of %d other posts are left, and usage is %+v", read, len(kept), u)
	}
	if added, err := s.Append(bucket.Location{}, again, epoch); added != 1 || err != nil {
		t.Errorf("after one undo, %d came back, %v", added, err)
	}
}

func TestAnAuthorIsFoundInBucketsWithoutATimeline(t *testing.T) {
	s := open(t, tempPath(t), 1<<20)
	tag := bucket.At(bucket.Hashtag, bucket.HashtagID("x"), bucket.Month, 0)
	mentioning, err := posttest.Bob.Write("hello", []wire.Hash{tag.Base, posttest.Alice.ID}, 0)
	nodetest.Must(t, err)
	_, err = s.Append(bucket.Location{ID: tag.ID}, []Post{{Bytes: posttest.Post(t, posttest.Alice, tag, "hers").Bytes()}, {Bytes: mentioning.Bytes()}}, epoch)
	nodetest.Must(t, errors.Join(err, s.TakeDown(Takedown{ID: posttest.Alice.ID})))
	removed, err := s.Purge()
	if index, _ := s.Index(tag.ID); removed != 1 || err != nil || !slices.Equal(index.IDs, []wire.Hash{mentioning.ID}) {
		t.Errorf("removed %d and left %v, %v", removed, index.IDs, err)
	}
}

func TestALowerQuotaGivesTheDiskBackWhileReadsGoOn(t *testing.T) {
	path := tempPath(t)
	s := open(t, path, 1<<30)
	for i := range 200 {
		add(t, s, wire.Hash{byte(i)}, 50_000, at(i))
	}
	ctx, stop := context.WithCancel(t.Context())
	var reader errgroup.Group
	reader.Go(func() error {
		for ctx.Err() == nil {
			if c, err := s.Contents(wire.Hash{199}); len(c.Posts) != 1 {
				return cmp.Or(err, errors.New("the newest post is missing"))
			}
		}
		return nil
	})
	err := s.SetQuota(1 << 20)
	stop()
	nodetest.Must(t, errors.Join(err, reader.Wait()))
	if left := usage(t, s).Posts; left != 20 || s.Evicted().Posts != 180 || s.FileBytes() > 1<<20+1<<18 {
		t.Errorf("%d posts are left in %d bytes, and %+v were evicted", left, s.FileBytes(), s.Evicted())
	}
	add(t, s, wire.Hash{255}, 100, at(300))
	nodetest.Must(t, s.Close())
	if u := usage(t, open(t, path, 1<<20)); u.Posts != 21 {
		t.Errorf("a restart finds %+v", u)
	}
}

func TestASlowSnapshotHoldsUpNoWrite(t *testing.T) {
	s, copied := open(t, tempPath(t), 1<<30), tempPath(t)
	add(t, s, wire.Hash{}, 1000, epoch)
	nodetest.Must(t, s.Snapshot(func(_ int64, content io.WriterTo) error {
		add(t, s, wire.Hash{1}, 4<<20, epoch) // which makes the file grow
		var whole bytes.Buffer
		_, err := content.WriteTo(&whole)
		return errors.Join(err, os.WriteFile(copied, whole.Bytes(), 0o600))
	}))
	if u := usage(t, open(t, copied, 1<<30)); u.Posts != 1 {
		t.Errorf("the copy has %+v", u)
	}
}

func TestABucketThatGainedSomethingIsNotReleased(t *testing.T) {
	s := open(t, tempPath(t), 1<<20)
	p := add(t, s, wire.Hash{}, 100, epoch)
	for i, gain := range []func(){
		func() { add(t, s, wire.Hash{}, 100, epoch) },
		func() {
			nodetest.Must(t, s.Merge(wire.Hash{}, []post.Feedback{{FeedbackKey: post.FeedbackKey{Post: p.ID()}}}, epoch))
		},
		func() {},
	} {
		c, err := s.Contents(wire.Hash{})
		nodetest.Must(t, err)
		gain()
		if released, err := s.Release(c); err != nil || released != (i == 2) || holds(t, s, wire.Hash{}) == released {
			t.Errorf("step %d: released %v, %v", i, released, err)
		}
	}
}

func TestTakedownsOutliveTheStoreAndApplyToAnOlderOne(t *testing.T) {
	path, barred := tempPath(t), Post{Bytes: random.Bytes(100)}
	s := open(t, path, 1<<30)
	_, err := s.Append(bucket.Location{}, []Post{barred}, epoch)
	nodetest.Must(t, errors.Join(err, s.Close(), os.Rename(path, path+".old")))
	s = open(t, path, 1<<30)
	nodetest.Must(t, errors.Join(s.TakeDown(Takedown{ID: barred.ID()}), s.Tidy(), s.Close(), os.Rename(path+".old", path)))

	s = open(t, path, 1<<30)
	if nodetest.Must(t, s.Tidy()); !s.Barred(barred.ID()) || fileHas(t, s, barred) {
		t.Error("an older store brought the post back")
	}
	revision := s.Revision()
	if nodetest.Must(t, s.finishPurge()); s.Revision() != revision {
		t.Error("the store is purged again and again")
	}

	list, err := os.ReadFile(s.takedownsPath())
	nodetest.Must(t, errors.Join(err, s.Close(), os.WriteFile(s.takedownsPath(), list[:len(list)-5], 0o600)))
	if _, err := Open(Config{Path: path}); !errors.Is(err, diskfile.ErrDamaged) || !strings.Contains(err.Error(), s.takedownsPath()) {
		t.Errorf("with a list that is cut short: %v", err)
	}
}

func TestCopiesThatACrashLeftAreRemoved(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{".store.db.draft-copy", ".store.db.format-1.draft-123", "store.db.format-1"} {
		nodetest.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("posts"), 0o600))
	}
	open(t, filepath.Join(dir, "store.db"), 1<<20)
	if left, _ := fs.Glob(os.DirFS(dir), "*"); !slices.Equal(left, []string{"store.db", "store.db.format-1"}) {
		t.Errorf("%v are left", left)
	}
}
