package store

import (
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Feedback returns a location's votes, ordered by post and type, and whether the
// location is held at all. It is no use of it, since repair asks for every location's.
func (s *Store) Feedback(location wire.Hash) (votes []post.Feedback, held bool, err error) {
	err = s.view(func(t *txn) (err error) {
		if _, held, err = t.bucketRow(location); held {
			votes, err = t.votesOf(location)
		}
		return err
	})
	return votes, held, err
}

func (t *txn) votesOf(location wire.Hash) (votes []post.Feedback, err error) {
	for key, value := range rowsOf(t.feedback, location) {
		content, err := checked(value)
		if err != nil {
			return nil, &damageError{location, err}
		}
		votes = append(votes, post.Feedback{
			FeedbackKey: post.FeedbackKey{Post: wire.Hash(key[32:]), Type: key[64]}, Salt: wire.Salt(content), Bits: content[8],
		})
	}
	return votes, nil
}

// Merge keeps each vote that is for a post held there and beats the one before.
func (s *Store) Merge(location wire.Hash, votes []post.Feedback, now time.Time) error {
	return s.change(bucket.Location{ID: location}, now, func(t *txn, row *bucketRow) error {
		ids, outcome := t.postIDs(location), errUnchanged
		for _, vote := range votes {
			key := voteKey(location, vote)
			before := t.feedback.Get(key)
			if !slices.Contains(ids, vote.Post) || before != nil && before[8] >= vote.Bits {
				continue
			}
			if before == nil {
				row.Votes++
			}
			if err := t.feedback.Put(key, withChecksum(append(vote.Salt[:], vote.Bits))); err != nil {
				return err
			}
			outcome = nil
		}
		return outcome
	})
}

func voteKey(location wire.Hash, vote post.Feedback) []byte {
	return slices.Concat(location[:], vote.Post[:], []byte{vote.Type})
}
