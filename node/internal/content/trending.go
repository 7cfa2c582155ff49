package content

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	maxTags    = 256
	maxAuthors = 512 // for each tag

	// maxTagLength is the longest tag that is counted, in bytes.
	maxTagLength = 128

	halfLife    = 24 * time.Hour
	tagLifetime = 7 * halfLife
)

// fillers pad a short list, as stock clients expect.
var fillers = []string{"hashiverse", "news"}

// Trend is a hashtag and its authors, each of whom counts half as much every day.
type Trend = message.Trend

type tally struct {
	authors map[[8]byte]wire.Millis // when each last used the tag
	weight  float64
	at      wire.Millis // of weight
}

func decay(from, to wire.Millis) float64 {
	return math.Exp2(-float64(max(0, to-from)) / float64(halfLife.Milliseconds()))
}

func (t *tally) weightAt(now wire.Millis) float64 { return t.weight * decay(t.at, now) }

// Trending counts the authors who have lately used each hashtag.
// It is safe for concurrent use.
type Trending struct {
	mu   sync.Mutex
	tags map[string]*tally
}

// NewTrending returns an empty counter.
func NewTrending() *Trending { return &Trending{tags: map[string]*tally{}} }

// Count notes an author's use of a tag, given in lower case and without its #.
// Others will display the tag, so one that is not a plain word is ignored.
func (c *Trending) Count(tag string, author wire.Hash) {
	if tag == "" || len(tag) > maxTagLength || strings.ContainsFunc(tag, func(r rune) bool {
		return !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Number) && r != '_' && r != '-'
	}) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now, key := wire.MillisOf(time.Now()), [8]byte(author[:])
	t := c.tallyOf(tag, now)
	t.weight, t.at = t.weightAt(now), now
	if _, counted := t.authors[key]; !counted && len(t.authors) == maxAuthors {
		t.forget(slices.MinFunc(slices.Collect(maps.Keys(t.authors)), func(a, b [8]byte) int {
			return cmp.Compare(t.authors[a], t.authors[b])
		}))
	}
	t.forget(key)
	t.authors[key] = now
	t.weight++
}

func (t *tally) forget(author [8]byte) {
	if last, counted := t.authors[author]; counted {
		t.weight -= decay(last, t.at)
		delete(t.authors, author)
	}
}

// forget takes back all of an author's uses.
func (c *Trending) forget(author wire.Hash) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.tags, func(_ string, t *tally) bool {
		t.forget([8]byte(author[:]))
		return len(t.authors) == 0
	})
}

// tallyOf makes room for a new tag by dropping the weakest.
func (c *Trending) tallyOf(tag string, now wire.Millis) *tally {
	if t, ok := c.tags[tag]; ok {
		return t
	}
	if len(c.tags) == maxTags {
		delete(c.tags, slices.MinFunc(slices.Collect(maps.Keys(c.tags)), func(a, b string) int {
			return cmp.Compare(c.tags[a].weightAt(now), c.tags[b].weightAt(now))
		}))
	}
	c.tags[tag] = &tally{authors: map[[8]byte]wire.Millis{}}
	return c.tags[tag]
}

// Top returns up to limit tags, the most used first.
func (c *Trending) Top(limit int) []Trend {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := wire.MillisOf(time.Now())
	maps.DeleteFunc(c.tags, func(_ string, t *tally) bool { return t.at.Add(tagLifetime) < now })
	top := make([]Trend, 0, len(c.tags)+len(fillers))
	for tag, t := range c.tags {
		top = append(top, Trend{Hashtag: tag, Count: uint64(max(1, math.Round(t.weightAt(now))))})
	}
	slices.SortFunc(top, func(a, b Trend) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Hashtag, b.Hashtag)) })
	for _, tag := range fillers {
		if c.tags[tag] == nil {
			top = append(top, Trend{Hashtag: tag})
		}
	}
	return top[:min(limit, len(top))]
}

// Handle answers a Trending request.
func (c *Trending) Handle(_ context.Context, request *server.Request) ([]byte, error) {
	var asked message.Trending
	if err := request.DecodePrefixed(&asked); err != nil {
		return nil, err
	}
	return json.Marshal(message.TrendingAnswer{Hashtags: c.Top(int(asked.Limit))})
}
