package cli

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// A vote in the journal of a stock server's database is these lengths, then its key and value:
// bucket, post and type; salt and bits.
const (
	voteMark                 = "\x41\x00\x09\x00\x00\x00\x09\x00\x00\x00"
	voteBucketSize, voteSize = 32, 42
	// maxJournal is well over the size at which the database starts a new one.
	maxJournal = 1 << 30
)

// stockVotes holds feedback records in their wire form, by the name of their bundle's file.
// The node checks each one's work, so what only looks like a vote does no harm.
type stockVotes map[string][]byte

// readStockVotes reads the journals of the server that wrote those bundles.
func readStockVotes(bundles []string) (stockVotes, error) {
	votes := stockVotes{}
	if len(bundles) == 0 {
		return votes, nil
	}
	database := filepath.Join(bundles[0], "../../../../database") // from post_bundles/xx/xx/id
	entries, err := os.ReadDir(database)
	if errors.Is(err, fs.ErrNotExist) {
		return votes, nil
	}
	for _, entry := range entries {
		info, gone := entry.Info()
		if gone != nil || filepath.Ext(entry.Name()) != ".jnl" || !info.Mode().IsRegular() || info.Size() > maxJournal {
			continue
		}
		journal, err := os.ReadFile(filepath.Join(database, entry.Name()))
		if err != nil {
			return nil, err
		}
		votes.scan(journal)
	}
	return votes, err
}

func (v stockVotes) scan(journal []byte) {
	for {
		_, journal, _ = bytes.Cut(journal, []byte(voteMark))
		if len(journal) < voteBucketSize+voteSize {
			return
		}
		name := hex.EncodeToString(journal[:voteBucketSize])
		v[name] = append(append(v[name], 1), journal[voteBucketSize:][:voteSize]...) // 1 is the record's version
	}
}
