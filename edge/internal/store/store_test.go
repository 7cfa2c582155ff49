package store

import (
	"bytes"
	"compress/gzip"
	"flag"
	"io"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

var writeFixture = flag.String("write-fixture", "", "save a store in the current format to this `file`, gzipped")

var (
	now    = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	prefix = netip.MustParsePrefix
	sample = Contents{
		Bans: []bans.Ban{
			{Prefix: prefix("192.0.2.1/32"), Origin: bans.Auto, Reason: "flood", Since: now, Expires: now.Add(time.Hour), Count: 4, LastOffence: now},
			{Prefix: prefix("192.0.2.1/32"), Origin: bans.Manual, Reason: `"für" immer`, Since: now},
			{Prefix: prefix("2001:db8::/64"), Origin: bans.Auto, Since: now, Expires: now.Add(time.Minute), Soft: true},
		},
		Allowed: []bans.AllowEntry{bans.AllowByHand(prefix("198.51.100.0/24"), now.Add(time.Hour)), bans.AllowByHand(prefix("203.0.113.1/32"), time.Time{})},
		Shared:  map[string][]byte{"paris.ban.c0000202/32": []byte(`{"v":1}`)},
	}
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeSample(t testing.TB) (path string, file []byte) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "bans.db")
	s, _, err := Open(path, now, Boot{})
	check(t, err)
	_, host := limits.Strict()
	lifted := bans.Ban{Prefix: prefix("192.0.2.9/32"), Origin: bans.Manual}
	table := bans.NewTable(host, append(slices.Clone(sample.Bans), lifted, bans.Ban{Prefix: prefix("10.0.0.0/8"), Origin: bans.List}))
	check(t, s.SaveBans(now, table, []netip.Prefix{prefix("192.0.2.1/32"), prefix("2001:db8::/64"), prefix("10.0.0.0/8"), lifted.Prefix}))
	table.Remove([]bans.Ban{lifted})
	check(t, s.SaveBans(now, table, []netip.Prefix{lifted.Prefix}))
	check(t, s.SaveAllowed(now, sample.Allowed, nil))
	check(t, s.SaveShared(now, sample.Shared))
	check(t, s.Close())
	file, err = os.ReadFile(path)
	check(t, err)
	return path, file
}

func reopen(t *testing.T, path string) Contents {
	t.Helper()
	s, contents, err := Open(path, now, Boot{})
	check(t, err)
	check(t, s.Close())
	return contents
}

func holdsSample(t *testing.T, path string) {
	t.Helper()
	if got := reopen(t, path); got.Damage != nil || !slices.Equal(got.Bans, sample.Bans) || !slices.Equal(got.Allowed, sample.Allowed) {
		t.Errorf("got %+v\nwant %+v", got, sample)
	}
}

func TestRoundTrip(t *testing.T) {
	path, file := writeSample(t)
	holdsSample(t, path)
	if got := reopen(t, path).Shared; !maps.EqualFunc(got, sample.Shared, bytes.Equal) {
		t.Errorf("shared: %q", got)
	}
	if *writeFixture != "" {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, err := w.Write(file)
		check(t, err)
		check(t, w.Close())
		check(t, os.WriteFile(*writeFixture, packed.Bytes(), 0o644))
	}
}

func TestEveryReleasedFormatOpens(t *testing.T) {
	fixtures, err := filepath.Glob("testdata/v*.db.gz")
	if err != nil || len(fixtures) != formatVersion {
		t.Fatalf("want a fixture for each of %d versions: %v, %v", formatVersion, fixtures, err)
	}
	for _, fixture := range fixtures {
		packed, err := os.ReadFile(fixture)
		check(t, err)
		r, err := gzip.NewReader(bytes.NewReader(packed))
		check(t, err)
		file, err := io.ReadAll(r)
		check(t, err)
		path := filepath.Join(t.TempDir(), "bans.db")
		check(t, os.WriteFile(path, file, 0o600))
		holdsSample(t, path)
		// The first opening has brought it to the present format.
		holdsSample(t, path)
	}
}

func TestADamagedStoreIsMovedAsideOnceAndItsIntactRecordsKept(t *testing.T) {
	metaPages := 2 * os.Getpagesize()
	replacing := func(old, with string) func([]byte) []byte {
		return func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(old), []byte(with)) }
	}
	for name, c := range map[string]struct {
		damage func([]byte) []byte
		want   []bans.Ban
	}{
		"not a store":    {func([]byte) []byte { return []byte("hello") }, nil},
		"truncated":      {func(b []byte) []byte { return b[:metaPages+100] }, nil},
		"overwritten":    {func(b []byte) []byte { return append(b[:metaPages], bytes.Repeat([]byte{0xa5}, len(b)-metaPages)...) }, nil},
		"a wrong record": {replacing("flood", "fl00d"), sample.Bans[2:]},
		"a wider prefix": {replacing("2001:db8::/64", "2001:db8::/44"), sample.Bans[:2]},
		"no version":     {replacing("version2", "version?"), sample.Bans},
	} {
		t.Run(name, func(t *testing.T) {
			path, file := writeSample(t)
			file = c.damage(file)
			check(t, os.WriteFile(path, file, 0o600))
			first, second := reopen(t, path), reopen(t, path)
			if first.Damage == nil || second.Damage != nil || !slices.Equal(first.Bans, c.want) || !slices.Equal(second.Bans, c.want) {
				t.Fatalf("first %+v, then %+v", first, second)
			}
			aside, err := filepath.Glob(path + ".damaged-*")
			if err != nil || len(aside) != 1 {
				t.Fatalf("%v, %v", aside, err)
			}
			if kept, err := os.ReadFile(aside[0]); err != nil || !bytes.Equal(kept, file) {
				t.Errorf("the damaged file was not kept as it was: %v", err)
			}
		})
	}
}

func TestANewerStoreIsLeftAlone(t *testing.T) {
	path, _ := writeSample(t)
	db, err := bolt.Open(path, 0o600, nil)
	check(t, err)
	check(t, db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte(metaBucket)).Put([]byte(versionKey), []byte("9")) }))
	check(t, db.Close())
	for range 2 {
		if _, _, err := Open(path, now, Boot{}); err == nil || !strings.Contains(err.Error(), "newer hv-edge") {
			t.Fatal(err)
		}
	}
}

// Whatever is written over the file, it opens, and holds nothing that was never saved.
func FuzzDamage(f *testing.F) {
	_, file := writeSample(f)
	for _, text := range []string{"192.0.2.1/32", "198.51.100.0/24", "expires", "bans", "date"} {
		f.Add(uint32(bytes.LastIndex(file, []byte(text))+2), []byte("3"))
	}
	f.Fuzz(func(t *testing.T, offset uint32, junk []byte) {
		path, damaged := filepath.Join(t.TempDir(), "bans.db"), bytes.Clone(file)
		copy(damaged[int(offset)%len(damaged):], junk)
		check(t, os.WriteFile(path, damaged, 0o600))
		s, got, err := Open(path, now, Boot{})
		if err != nil && strings.Contains(err.Error(), "newer hv-edge") {
			return
		}
		check(t, err)
		check(t, s.SaveAllowed(now, sample.Allowed, nil))
		check(t, s.Close())
		if slices.ContainsFunc(got.Bans, func(b bans.Ban) bool { return !slices.Contains(sample.Bans, b) }) ||
			slices.ContainsFunc(got.Allowed, func(e bans.AllowEntry) bool { return !slices.Contains(sample.Allowed, e) }) {
			t.Errorf("got %+v", got)
		}
	})
}
