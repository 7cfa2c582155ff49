package store

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

var (
	buckets = []string{metaBucket, bansBucket, allowBucket, sharedBucket}
	options = diskfile.BoltOptions{CheckBytes: math.MaxInt64}
)

// Contents is what Open found.
type Contents struct {
	Bans    []bans.Ban
	Allowed []bans.AllowEntry
	Shared  map[string][]byte
	// Damage, if set, says that the file was damaged and where it was kept.
	Damage error
}

// Open reads the store at path, creating it if needed. A damaged file gives way to
// one with its intact records, since a firewall without its history beats no firewall.
func Open(path string, now time.Time, boot Boot) (*Store, Contents, error) {
	s := &Store{path: path}
	contents, err := s.open(path, now, boot)
	if err == nil {
		s.identity, err = os.Stat(path)
	}
	if err == nil {
		return s, contents, nil
	}
	if s.file != nil {
		s.file.Close()
	}
	if errors.Is(err, diskfile.ErrInUse) {
		return nil, Contents{}, fmt.Errorf("%s is in use: another hv-edge runs with this state directory", path)
	}
	return nil, Contents{}, fmt.Errorf("open %s: %w", path, err)
}

func (s *Store) open(path string, now time.Time, boot Boot) (contents Contents, err error) {
	found := &reading{rows: map[string][]row{}}
	// bbolt would take an empty file for a new one, and say nothing.
	if info, err := os.Stat(path); err == nil && info.Size() == 0 {
		found.note(errors.New("it is empty"))
	}
	if s.file, err = diskfile.OpenBolt(path, options); err == nil {
		err = s.file.View(found.readAll)
	}
	if errors.Is(err, diskfile.ErrBoltDamaged) {
		found = &reading{rows: map[string][]row{}, damage: err}
		err = diskfile.SalvageBolt(path, found.add)
	}
	if err := cmp.Or(err, found.checkVersion(path)); err != nil {
		return contents, err
	}
	var written clockRecord
	found.keep(metaBucket, func(row row) error { return json.Unmarshal(row.value, &written) })
	s.opened, s.notedSkew = written.resumed(now, boot), written.Skew
	contents = found.contents(s.opened)

	if found.version > 0 && found.version < formatVersion && found.damage == nil {
		if err := diskfile.KeepCopy(path, found.version); err != nil {
			return contents, err
		}
	}
	writeAll := func(tx *bolt.Tx) error { return found.writeAll(tx, s.opened) }
	switch {
	case found.damage != nil:
		aside := path + ".damaged-" + now.UTC().Format("20060102T150405.000")
		contents.Damage = fmt.Errorf("the ban store could not be read whole (%w): %d bans and %d allow entries were recovered, and the file was moved to %s",
			found.damage, len(contents.Bans), len(contents.Allowed), aside)
		return contents, s.replace(aside, writeAll)
	case found.version != formatVersion:
		return contents, s.file.Update(writeAll)
	}
	return contents, nil
}

// reading is a file's rows by bucket, and the first thing that was wrong with them.
type reading struct {
	// version is zero for a new file, or if it is lost.
	version int
	rows    map[string][]row
	damage  error
}

func (r *reading) note(damage error) { r.damage = cmp.Or(r.damage, damage) }

func (r *reading) add(bucket string, key, value []byte) {
	if bucket == metaBucket && string(key) == versionKey {
		r.version, _ = strconv.Atoi(string(value)) // checkVersion notices the zero.
	} else {
		r.rows[bucket] = append(r.rows[bucket], row{bytes.Clone(key), bytes.Clone(value)})
	}
}

func (r *reading) readAll(tx *bolt.Tx) error {
	err := tx.ForEach(func(name []byte, b *bolt.Bucket) error {
		return b.ForEach(func(key, value []byte) error { r.add(string(name), key, value); return nil })
	})
	for _, name := range buckets {
		if r.version == formatVersion && tx.Bucket([]byte(name)) == nil {
			r.note(fmt.Errorf("its bucket %q is missing", name))
		}
	}
	return err
}

// keep drops the rows of a bucket that fail their checksum, or that use refuses.
func (r *reading) keep(bucket string, use func(row) error) {
	var kept []row
	for _, row := range r.rows[bucket] {
		var err error
		if r.version != 1 {
			row, err = row.unsealed()
		}
		if err == nil {
			err = use(row)
		}
		if r.note(err); err == nil {
			kept = append(kept, row)
		}
	}
	r.rows[bucket] = kept
}

func (r *reading) checkVersion(path string) error {
	if r.version > formatVersion {
		return diskfile.Newer(path, r.version, formatVersion)
	}
	if r.version < 1 && len(r.rows) > 0 {
		r.note(errors.New("it has no format version"))
	}
	return nil
}

func (r *reading) contents(clock clockRecord) (c Contents) {
	r.keep(bansBucket, func(row row) error {
		found, err := decodeBans(clock, row)
		c.Bans = append(c.Bans, found...)
		return err
	})
	r.keep(allowBucket, func(row row) error {
		entry, err := decodeAllowed(clock, row)
		if err == nil {
			c.Allowed = append(c.Allowed, entry)
		}
		return err
	})
	c.Shared = map[string][]byte{}
	r.keep(sharedBucket, func(row row) error { c.Shared[string(row.key)] = row.value; return nil })
	return c
}

func (r *reading) writeAll(tx *bolt.Tx, clock clockRecord) error {
	if err := createBuckets(tx); err != nil {
		return err
	}
	for _, name := range buckets {
		if err := put(tx, name, r.rows[name]); err != nil {
			return err
		}
	}
	return putClock(tx, clock)
}

// createBuckets also marks the file with the current format.
func createBuckets(tx *bolt.Tx) error {
	for _, name := range buckets {
		if _, err := tx.CreateBucketIfNotExists([]byte(name)); err != nil {
			return err
		}
	}
	return tx.Bucket([]byte(metaBucket)).Put([]byte(versionKey), []byte(strconv.Itoa(formatVersion)))
}
