package agent

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/ledger"
	"github.com/hv-edge/hv-edge/node/internal/phrase"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// MaxFollows bounds the timelines in a feed.
const MaxFollows = 1000

// ErrHasKey means that logging in would replace another user's key.
var ErrHasKey = errors.New("there is already another user's key")

type savedKey struct {
	Seed       wire.Hash `json:"seed"`
	Commitment wire.Hash `json:"commitment,omitzero"` // only a key from a phrase has one
}

func (k savedKey) author() *post.Author { return post.NewAuthor(k.Seed, k.Commitment) }

func (a *Agent) author() (author *post.Author, err error) {
	err = a.key.Update(func(key *savedKey) {
		if *key == (savedKey{}) {
			key.Seed = wire.Random()
		}
		author = key.author()
	})
	return author, err
}

// ID returns the client id, making the key if there is none.
func (a *Agent) ID() (wire.Hash, error) {
	author, err := a.author()
	if err != nil {
		return wire.Hash{}, err
	}
	return author.ID, nil
}

// LogIn becomes the user of a stock client's key phrase. Another key gives way only
// if replace is set, and is then kept beside the new one, under its user's id.
func (a *Agent) LogIn(keyPhrase string, replace bool) (id wire.Hash, err error) {
	if keyPhrase == "" {
		return id, errors.New("the key phrase is empty") // stock clients take that for a guest
	}
	var derived, before savedKey
	if derived.Seed, derived.Commitment, err = phrase.Keys(keyPhrase); err != nil {
		return id, err
	}
	for kept := (savedKey{}); ; kept = before {
		err := a.key.Update(func(key *savedKey) {
			if before = *key; before == kept {
				*key = derived
			}
		})
		if err != nil || before == kept || before == derived {
			return derived.author().ID, err
		}
		if !replace {
			return id, fmt.Errorf("%w, that of %v", ErrHasKey, before.author().ID)
		}
		if err := ledger.New[savedKey](subdir(a.dir, before.author().ID.String()), "key", 1).Update(func(key *savedKey) { *key = before }); err != nil {
			return id, err
		}
	}
}

// subdir keeps "no folder" as it is.
func subdir(dir, name string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, name)
}

// Follow adds and removes timelines, by name, and returns those that are then followed.
func (a *Agent) Follow(add, remove []string) (followed []string, err error) {
	saveErr := a.follows.Update(func(saved *[]string) {
		if i := slices.IndexFunc(remove, func(name string) bool { return !slices.Contains(*saved, name) }); i >= 0 {
			err = fmt.Errorf("%s is not followed", remove[i])
			return
		}
		followed = slices.DeleteFunc(slices.Concat(*saved, add), func(name string) bool { return slices.Contains(remove, name) })
		slices.Sort(followed)
		if followed = slices.Compact(followed); len(followed) > MaxFollows {
			err = fmt.Errorf("that would be %d timelines to follow, and the limit is %d", len(followed), MaxFollows)
			return
		}
		*saved = followed
	})
	return followed, cmp.Or(saveErr, err)
}
