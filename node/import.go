package node

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/content"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/stockdir"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// StockDir is the data directory of a stock server.
type StockDir struct {
	Bundles []string // the paths of the sound ones, each for ImportBundle
	Damaged []error  // one for each of the others
	// Identity is for IdentityFile.Import, and holds the private key. It is nil if none was found.
	Identity []byte
}

// ReadStockDir checks the directory that a stock server of that network wrote. It changes nothing.
func ReadStockDir(ctx context.Context, path string, network Network) (StockDir, error) {
	rules, err := wire.RulesOf(string(network))
	if err != nil {
		return StockDir{}, err
	}
	d, err := stockdir.Read(ctx, path, rules)
	if err != nil {
		return StockDir{}, err
	}
	found := StockDir{Bundles: d.Bundles, Damaged: d.Damaged}
	if d.Identity != nil {
		found.Identity = d.Identity.Stock()
	}
	return found, nil
}

// Imported counts the posts of a bundle.
type Imported struct {
	Added int `json:"added"`
	// Skipped ones were already there, are taken down, or found no room.
	Skipped int `json:"skipped"`
	// Evicted ones made room.
	Evicted int64 `json:"evicted"`
}

// ImportBundle stores the posts of one of a stock server's files. Feedback records may follow
// the file's bytes, and those with real work are stored too. Call Locate after the last.
func (n *Node) ImportBundle(encoded []byte) (result Imported, err error) {
	encoded, records := stockdir.Cut(encoded)
	b, err := stockdir.Parse(encoded, n.rules)
	votes, votesErr := post.ParseFeedback(records)
	if err = cmp.Or(err, votesErr); err != nil {
		return result, err
	}
	s := n.state.Store
	held, err := s.Contents(b.Location)
	if err != nil {
		return result, err
	}
	var posts []store.Post
	for i, id := range b.IDs {
		p := store.Post{Bytes: b.Posts[i], Healed: slices.Contains(b.Healed, id)}
		if l := held.Location; l.Span != 0 {
			opened, sound := content.Open(p.Bytes, l, l.End())
			if !sound {
				continue
			}
			p.Author, p.Time = opened.Author(), opened.Time
		}
		posts = append(posts, p)
	}
	used, before := time.UnixMilli(int64(b.Time)), s.Evicted()
	result.Added, err = s.Append(held.Location, slices.DeleteFunc(posts, s.Barring()), used)
	if result.Added > 0 && b.Overflowed {
		err = s.Overflow(held.Location, used)
	}
	if err == nil {
		err = s.Merge(b.Location, slices.DeleteFunc(votes, func(v post.Feedback) bool { return !v.Valid() }), used)
	}
	if errors.Is(err, store.ErrFull) {
		err = nil
	}
	result.Skipped, result.Evicted = len(b.IDs)-result.Added, s.Evicted().Minus(before).Posts
	return result, err
}
