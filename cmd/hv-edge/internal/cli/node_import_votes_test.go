package cli

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func TestVotesAreFoundInAJournal(t *testing.T) {
	server := t.TempDir()
	bucket, vote := strings.Repeat("b", voteBucketSize), strings.Repeat("v", voteSize)
	entry := voteMark + bucket + vote
	journal := "other rows" + entry + "and more" + entry + entry[:len(entry)-1]
	if err := os.CopyFS(server, fstest.MapFS{"database/0.jnl": {Data: []byte(journal)}}); err != nil {
		t.Fatal(err)
	}
	name := hex.EncodeToString([]byte(bucket))
	votes, err := readStockVotes([]string{filepath.Join(server, "post_bundles/62/62", name)})
	if err != nil || len(votes) != 1 || string(votes[name]) != "\x01"+vote+"\x01"+vote {
		t.Errorf("got %q, %v", votes, err)
	}
}

func FuzzStockVotes(f *testing.F) {
	f.Add([]byte(voteMark + strings.Repeat("x", 100)))
	f.Fuzz(func(t *testing.T, journal []byte) {
		votes := stockVotes{}
		votes.scan(journal)
		for _, records := range votes {
			if len(records)%(1+voteSize) != 0 {
				t.Errorf("%d bytes are no whole number of records", len(records))
			}
		}
	})
}
