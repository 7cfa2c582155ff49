// Package store keeps bans, their history and the operator's allow list in one bbolt file.
package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/hv-edge/hv-edge/edge/internal/allow"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

const formatVersion = 1

var (
	metaBucket, versionKey = []byte("meta"), []byte("version")
	// Both are keyed by prefix, as text.
	bansBucket, allowBucket = []byte("bans"), []byte("allow")

	errNewer = errors.New("written by a newer hv-edge")
)

// Store is safe for concurrent use.
type Store struct{ db *bolt.DB }

// Contents is what Open found.
type Contents struct {
	Bans    []bans.Ban
	Allowed []allow.Entry
	// Damage, if set, says that the file was unreadable and where it was moved.
	Damage error
}

// Open reads the store at path, creating it if needed. A damaged file is moved
// aside, since a firewall without its history beats no firewall.
func Open(path string, now time.Time) (*Store, Contents, error) {
	s, contents, err := open(path, now)
	switch {
	case err == nil:
		return s, contents, nil
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, Contents{}, fmt.Errorf("%s is in use: another hv-edge runs with this state directory", path)
	case !isDamage(err):
		return nil, Contents{}, fmt.Errorf("open %s: %w", path, err)
	}
	aside := path + ".damaged-" + now.UTC().Format("20060102T150405.000")
	damage := fmt.Errorf("the ban store was unreadable (%w) and was moved to %s", err, aside)
	if err := os.Rename(path, aside); err != nil {
		return nil, Contents{}, fmt.Errorf("move the unreadable ban store aside: %w", err)
	}
	s, _, err = open(path, now)
	return s, Contents{Damage: damage}, err
}

// isDamage tells bad contents from a failure to reach good ones.
func isDamage(err error) bool {
	_, isPathError := errors.AsType[*fs.PathError](err)
	_, isErrno := errors.AsType[syscall.Errno](err)
	return !isPathError && !isErrno && !errors.Is(err, errNewer)
}

func open(path string, now time.Time) (s *Store, contents Contents, err error) {
	var db *bolt.DB
	// bbolt maps the file and trusts it, so damage can show as a panic or a fault.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if err != nil && db != nil {
			db.Close()
		}
	}()
	db, err = bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, FreelistType: bolt.FreelistMapType})
	if err != nil {
		return nil, contents, err
	}
	fresh := false
	err = db.View(func(tx *bolt.Tx) error {
		if first, _ := tx.Cursor().First(); first == nil {
			fresh = true
			return nil
		}
		contents, err = load(tx, now)
		return err
	})
	if err == nil && fresh {
		err = db.Update(initialise)
	}
	return &Store{db}, contents, err
}

func initialise(tx *bolt.Tx) error {
	for _, name := range [][]byte{metaBucket, bansBucket, allowBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return tx.Bucket(metaBucket).Put(versionKey, []byte(strconv.Itoa(formatVersion)))
}

func load(tx *bolt.Tx, now time.Time) (c Contents, err error) {
	version, err := strconv.Atoi(string(tx.Bucket(metaBucket).Get(versionKey)))
	if err != nil {
		return c, fmt.Errorf("format version: %w", err)
	}
	if version > formatVersion {
		return c, fmt.Errorf("%w: it has format %d, and this one reads up to %d", errNewer, version, formatVersion)
	}
	err = eachRecord(tx.Bucket(bansBucket), func(prefix netip.Prefix, records []banRecord) error {
		for _, r := range records {
			ban, err := r.ban(now, prefix)
			if err != nil {
				return err
			}
			c.Bans = append(c.Bans, ban)
		}
		return nil
	})
	if err != nil {
		return c, err
	}
	err = eachRecord(tx.Bucket(allowBucket), func(prefix netip.Prefix, r allowRecord) error {
		c.Allowed = append(c.Allowed, allow.Manual(prefix, bans.Rebase(now, r.Expires)))
		return nil
	})
	return c, err
}

func eachRecord[R any](b *bolt.Bucket, visit func(netip.Prefix, R) error) error {
	return b.ForEach(func(key, value []byte) error {
		prefix, err := netip.ParsePrefix(string(key))
		if err != nil {
			return err
		}
		var record R
		if err := json.Unmarshal(value, &record); err != nil {
			return fmt.Errorf("record of %v: %w", prefix, err)
		}
		return visit(prefix, record)
	})
}

// SaveBans writes what the table now holds for these prefixes. It is on disk on return.
func (s *Store) SaveBans(now time.Time, table *bans.Table, prefixes []netip.Prefix) error {
	changes := make([]change, 0, len(prefixes))
	for _, prefix := range prefixes {
		var records []banRecord
		for _, ban := range table.At(prefix) {
			if ban.Origin.Own() {
				records = append(records, recordOf(now, ban))
			}
		}
		c, err := changeOf(prefix, records, records != nil)
		if err != nil {
			return err
		}
		changes = append(changes, c)
	}
	return s.write(bansBucket, changes)
}

// SaveAllowed adds and removes allow entries. They are on disk on return.
func (s *Store) SaveAllowed(now time.Time, put []allow.Entry, remove []netip.Prefix) error {
	var changes []change
	for _, e := range put {
		c, err := changeOf(e.Prefix, allowRecord{Expires: bans.Rebase(now, e.Expires).UTC()}, true)
		if err != nil {
			return err
		}
		changes = append(changes, c)
	}
	for _, prefix := range remove {
		changes = append(changes, change{key: []byte(prefix.String())})
	}
	return s.write(allowBucket, changes)
}

// change sets a key, or deletes it if value is nil.
type change struct{ key, value []byte }

func changeOf[R any](prefix netip.Prefix, record R, present bool) (c change, err error) {
	if c.key = []byte(prefix.String()); present {
		c.value, err = json.Marshal(record)
	}
	return c, err
}

func (s *Store) write(bucket []byte, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	// bbolt splits pages only at commit, so a large batch in random order takes quadratic time.
	slices.SortFunc(changes, func(a, b change) int { return bytes.Compare(a.key, b.key) })
	return s.db.Update(func(tx *bolt.Tx) (err error) {
		b := tx.Bucket(bucket)
		for _, c := range changes {
			if c.value == nil {
				err = b.Delete(c.key)
			} else {
				err = b.Put(c.key, c.value)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Close releases the file.
func (s *Store) Close() error { return s.db.Close() }
