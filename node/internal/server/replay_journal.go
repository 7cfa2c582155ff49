package server

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

// After its header, the journal holds the last forgotten slot and then one
// entry for each admission: a slot and a fingerprint. All are 8 bytes, big-endian.
var journalFormat = diskfile.Format{Name: "replay", Version: 1}

const (
	entrySize = 16
	// The journal is rewritten at twice the set's size, plus this many entries.
	slack = 4096
	// retryAfter spaces out the attempts to write to a failing disk.
	retryAfter = 30 * time.Second
)

// journal carries the set across a restart or a kill. Entries are written but
// not synced, so a power cut can lose the last few.
type journal struct {
	file    *os.File // nil after a failed write, until a rewrite succeeds
	entries int
	retryAt time.Time
	closed  bool
}

func (s *ReplaySet) load() error {
	// Rewriting keeps the journal within this size.
	body, err := journalFormat.Read(s.config.Path, 8+entrySize*(2*s.config.Capacity+slack))
	if errors.Is(err, fs.ErrNotExist) {
		return s.rewrite()
	}
	if err == nil && len(body) < 8 {
		err = fmt.Errorf("%s: %w: cut short", s.config.Path, diskfile.ErrDamaged)
	}
	if errors.Is(err, diskfile.ErrDamaged) {
		// The first admission writes a new one.
		s.config.Logger.Warn("starting without the record of used work", "error", err)
		return nil
	}
	if err != nil {
		return err
	}
	s.forgotten = slot(binary.BigEndian.Uint64(body))
	// A torn last entry is left out here, and overwritten by the next.
	whole := (len(body) - 8) / entrySize
	for entry := range slices.Chunk(body[8:8+whole*entrySize], entrySize) {
		s.remember(slot(binary.BigEndian.Uint64(entry)), fingerprint(binary.BigEndian.Uint64(entry[8:])))
	}
	return s.reopen(whole)
}

func (s *ReplaySet) reopen(entries int) (err error) {
	s.journal.entries = entries
	s.journal.file, err = os.OpenFile(s.config.Path, os.O_WRONLY, 0)
	return err
}

// rewrite replaces the journal with what the set holds now.
func (s *ReplaySet) rewrite() error {
	s.journal.drop()
	body := binary.BigEndian.AppendUint64(make([]byte, 0, 8+entrySize*s.size), uint64(s.forgotten))
	for at, marks := range s.slots {
		for mark := range marks {
			body = appendEntry(body, at, mark)
		}
	}
	if err := journalFormat.Replace(s.config.Path, body); err != nil {
		return err
	}
	return s.reopen(s.size)
}

// record journals an entry that the set already holds. A failing disk does not
// stop the node: the set still protects it until the next restart.
func (s *ReplaySet) record(at slot, mark fingerprint, now time.Time) {
	j := &s.journal
	if s.config.Path == "" || j.closed || now.Before(j.retryAt) {
		return
	}
	var err error
	if j.file == nil || j.entries >= 2*s.size+slack {
		err = s.rewrite()
	} else {
		_, err = j.file.WriteAt(appendEntry(make([]byte, 0, entrySize), at, mark), firstEntry+entrySize*int64(j.entries))
		j.entries++
	}
	if err != nil {
		j.drop()
		j.retryAt = now.Add(retryAfter)
		s.config.Logger.Warn("used work is remembered in memory only", "error", err)
	}
}

var firstEntry = int64(len(journalFormat.Header()) + 8)

func appendEntry(b []byte, at slot, mark fingerprint) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, uint64(at)), uint64(mark))
}

// drop lets go of a file that is about to be rewritten.
func (j *journal) drop() {
	if j.file != nil {
		j.file.Close()
		j.file = nil
	}
}

// Close syncs and closes the journal.
func (s *ReplaySet) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	file := s.journal.file
	s.journal = journal{closed: true}
	if file == nil {
		return nil
	}
	return errors.Join(file.Sync(), file.Close())
}
