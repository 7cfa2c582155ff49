package node

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const maxReason = 200

// Takedown bars a post, or all posts of an author, from this node.
type Takedown struct {
	ID     string    `json:"id"` // of the post or the author, in hex
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
}

// TakeDown bars a post or an author, and removes every trace from the store's file and the cache.
// The start of an id will do for one that is stored. It counts the copies that it removed.
func (n *Node) TakeDown(ctx context.Context, id, reason string) (_ Takedown, removed int, err error) {
	if len(reason) > maxReason {
		return Takedown{}, 0, fmt.Errorf("the reason is over %d bytes", maxReason)
	}
	whole, err := complete(id, "stored post or author", func(offer func(wire.Hash)) error {
		return n.eachPost(ctx, func(bucket.Location) bool { return true }, func(p StoredPost) {
			if offer(p.id); p.Time != nil {
				offer(p.stored.Author)
			}
		})
	})
	if err != nil {
		return Takedown{}, 0, err
	}
	d := store.Takedown{ID: whole, Time: time.Now().UTC(), Reason: reason}
	if err := n.state.Store.TakeDown(d); err != nil {
		return Takedown{}, 0, err
	}
	if m := n.member.Load(); m != nil {
		m.Keeper.Forget(whole)
	}
	if removed, err = n.state.Store.Purge(); err != nil {
		err = fmt.Errorf("%v is barred, but its removal is not complete, and is tried again each minute: %w", whole, err)
	}
	n.config.Logger.Info("taken down", "id", whole, "copies", removed, "reason", reason)
	return Takedown{whole.String(), d.Time, reason}, removed, err
}

// Takedowns lists them, oldest first. It is never nil.
func (n *Node) Takedowns() []Takedown {
	all := []Takedown{}
	for _, d := range n.state.Store.Takedowns() {
		all = append(all, Takedown{d.ID.String(), d.Time, d.Reason})
	}
	return all
}

// UndoTakedown lifts one, and returns its whole id. Other servers may then heal the posts back.
func (n *Node) UndoTakedown(id string) (string, error) {
	whole, err := complete(id, "takedown", func(offer func(wire.Hash)) error {
		for _, d := range n.state.Store.Takedowns() {
			offer(d.ID)
		}
		return nil
	})
	if err == nil {
		err = n.state.Store.Undo(whole)
	}
	if err != nil {
		return "", err
	}
	n.config.Logger.Info("takedown undone", "id", whole)
	return whole.String(), nil
}

// complete returns a whole id as it is, and for the start of one the only match that list offers.
func complete(id, what string, list func(offer func(wire.Hash)) error) (whole wire.Hash, err error) {
	if id = strings.TrimSpace(id); checkPrefix(id) != nil || len(id) < minPrefix {
		return whole, fmt.Errorf("%.80q is not the id of a post or an author: want %d to 64 hex digits", id, minPrefix)
	}
	if whole.UnmarshalText([]byte(id)) == nil {
		return whole, nil
	}
	matches := map[wire.Hash]bool{}
	err = list(func(candidate wire.Hash) {
		if hasPrefix(candidate, id) {
			whole, matches[candidate] = candidate, true
		}
	})
	switch {
	case err == nil && len(matches) == 0:
		err = fmt.Errorf("no %s has an id that starts with %s: give all 64 digits", what, id)
	case len(matches) > 1:
		err = fmt.Errorf("%d ids start with %s: give more digits", len(matches), id)
	}
	return whole, err
}
