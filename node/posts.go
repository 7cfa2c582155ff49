package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/content"
	"github.com/hv-edge/hv-edge/node/internal/post/markup"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	maxListed   = 10_000
	excerptSize = 200
	// minPrefix is how many hex digits name a stored post or author.
	minPrefix = 12
)

// PostQuery selects stored posts. A zero field selects all.
type PostQuery struct {
	Post, Author string // an id in hex, or its start
	Bucket       string // a timeline, or the start of a bucket's id
	Since, Until time.Time
	Reported     bool // only reported posts, the most reported first
	Limit        int  // 1 to 10,000
}

// StoredPost is one copy of a post. In a bucket whose timeline is not yet known
// it cannot be decrypted, and has only its ids, size and reports.
type StoredPost struct {
	PostID   string     `json:"post_id"`
	ClientID string     `json:"client_id"`
	Time     *time.Time `json:"time"`
	Bucket   string     `json:"bucket"`
	Timeline string     `json:"timeline"`
	Bytes    int        `json:"bytes"`
	Healed   bool       `json:"healed"`
	Reports  []Report   `json:"reports"`
	Text     string     `json:"text"` // its start; a stranger's words

	stored   store.Post // without its bytes
	id       wire.Hash
	location bucket.Location
	weight   uint64 // of its reports
}

// Report is the feedback of one type that complains of a post.
type Report struct {
	Type     uint8  `json:"type"`
	Estimate uint64 `json:"estimate"`
}

// Posts lists what the store holds, newest first. It is never nil.
func (n *Node) Posts(ctx context.Context, q PostQuery) ([]StoredPost, error) {
	if q.Limit < 1 || q.Limit > maxListed {
		return nil, fmt.Errorf("the limit must be from 1 to %d", maxListed)
	}
	inBucket, err := q.bucketTest()
	if err = errors.Join(err, checkPrefix(q.Post), checkPrefix(q.Author)); err != nil {
		return nil, err
	}
	found := []StoredPost{}
	trim := func() {
		slices.SortStableFunc(found, func(a, b StoredPost) int {
			if q.Reported && a.weight != b.weight {
				return cmp.Compare(b.weight, a.weight)
			}
			return cmp.Compare(b.stored.Time, a.stored.Time)
		})
		found = found[:min(len(found), q.Limit)]
	}
	err = n.eachPost(ctx, inBucket, func(p StoredPost) {
		if q.matches(p) {
			if found = append(found, p); len(found) > 2*q.Limit {
				trim()
			}
		}
	})
	trim()
	for i := 0; i < len(found) && err == nil; i++ {
		err = cmp.Or(ctx.Err(), n.describe(&found[i]))
	}
	return found, err
}

func checkPrefix(id string) error {
	if len(id) > 64 || strings.Trim(strings.ToLower(id), "0123456789abcdef") != "" {
		return fmt.Errorf("%.80q is not an id: want up to 64 hex digits", id)
	}
	return nil
}

func hasPrefix(id wire.Hash, prefix string) bool {
	return prefix == "" || strings.HasPrefix(id.String(), strings.ToLower(prefix))
}

func (q PostQuery) bucketTest() (func(bucket.Location) bool, error) {
	t, err := bucket.ParseTimeline(q.Bucket)
	if checkPrefix(q.Bucket) != nil && err != nil {
		return nil, err
	}
	return func(l bucket.Location) bool {
		return hasPrefix(l.ID, q.Bucket) || err == nil && l.Type == t.Type && l.Base == t.Base
	}, nil
}

func (q PostQuery) matches(p StoredPost) bool {
	if !hasPrefix(p.id, q.Post) || q.Reported && len(p.Reports) == 0 {
		return false
	}
	if p.Time == nil {
		return q.Author == "" && q.Since.IsZero() && q.Until.IsZero()
	}
	return hasPrefix(p.stored.Author, q.Author) && !p.Time.Before(q.Since) && (q.Until.IsZero() || !p.Time.After(q.Until))
}

func (n *Node) eachPost(ctx context.Context, wanted func(bucket.Location) bool, visit func(StoredPost)) error {
	return n.state.Store.Each(func(l bucket.Location) error {
		if !wanted(l) {
			return ctx.Err()
		}
		c, err := n.state.Store.Contents(l.ID)
		for _, held := range c.Posts {
			p := StoredPost{id: held.ID(), location: c.Location, Bytes: len(held.Bytes), Healed: held.Healed, Reports: []Report{}}
			if p.stored.Author, p.stored.Time = held.Author, held.Time; held.Opened() {
				p.ClientID, p.Time = held.Author.String(), new(time.UnixMilli(int64(held.Time)).UTC())
			}
			for _, vote := range c.Votes {
				if vote.Post == p.id && vote.IsReport() {
					p.Reports, p.weight = append(p.Reports, Report{vote.Type, vote.Estimate()}), p.weight+vote.Estimate()
				}
			}
			visit(p)
		}
		return cmp.Or(err, ctx.Err())
	})
}

// describe adds what takes decrypting, which costs milliseconds for each timeline.
func (n *Node) describe(p *StoredPost) error {
	p.PostID, p.Bucket = p.id.String(), p.location.ID.String()
	c, err := n.state.Store.Contents(p.location.ID)
	i := slices.IndexFunc(c.Posts, func(held store.Post) bool { return held.ID() == p.id })
	if i < 0 || p.Time == nil {
		return err
	}
	opened, sound := content.Open(c.Posts[i].Bytes, p.location, p.location.End())
	if !sound {
		return nil
	}
	html, err := opened.HTML()
	timeline := bucket.Timeline{Type: p.location.Type, Base: p.location.Base}
	for _, link := range markup.Links(html) {
		if link.Base == timeline.Base {
			timeline.Hashtag = bucket.Lower(strings.TrimPrefix(link.Hashtag, "#"))
		}
	}
	p.Timeline, p.Text = timeline.String(), fmt.Sprintf("%.*s", excerptSize, markup.Text(html))
	return err
}

// Locate tries timelines on the buckets that are stored without one, and counts those that are left.
func (n *Node) Locate(ctx context.Context, timelines []string) (left int64, err error) {
	var bases []wire.Hash
	for _, name := range timelines {
		t, err := bucket.ParseTimeline(name)
		if err != nil {
			return 0, err
		}
		bases = append(bases, t.Base)
	}
	if err := n.state.Locator.Scan(ctx); err != nil {
		return 0, err
	}
	n.state.Locator.Try(bases...)
	return n.state.Locator.Unlocated(), nil
}
