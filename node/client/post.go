package client

import (
	"context"
	"encoding/hex"
	"fmt"
	"iter"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/post/markup"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Post is a verified post, as found in one timeline.
type Post struct {
	ID     string    // hex
	Author string    // the client id, in hex
	Time   time.Time // by the author's clock
	HTML   string    // a stranger's markup: sanitise it before a browser shows it

	id       wire.Hash
	location bucket.Location
	head     string // the post without its body, in hex
}

// Text renders the post as plain lines, with no control character but the line feed.
func (p Post) Text() string { return markup.Text(p.HTML) }

// Head returns the post without its body, in hex, as a reply quotes it.
func (p Post) Head() string { return p.head }

// Reply returns the HTML that makes a post a reply to p, when put before its own.
func (p Post) Reply() string { return p.quote("reply") }

// Sequel is Reply for continuing one's own post.
func (p Post) Sequel() string { return p.quote("sequel") }

func (p Post) quote(element string) string {
	return fmt.Sprintf(`<%s post_id="%v" post_header_hex="%s"></%[1]s>`, element, p.id, p.head)
}

// Receipt says where a new post went.
type Receipt struct {
	ID         string // hex
	Author     string
	Placements []Placement // the author's own timeline first
}

// Placement says how a post fared in one timeline.
type Placement struct {
	Timeline Timeline
	Copies   int   // servers that signed for it, 3 at most
	Err      error // why there are none
}

// HTML marks up plain text for Post: its line breaks, #hashtags and @mentions.
func HTML(text string) string { return markup.HTML(text) }

// Post publishes HTML in the user's timeline, and in each that it links. Only
// a failure of the first is an error; the Receipt tells of the others.
func (c *Client) Post(ctx context.Context, html string) (Receipt, error) {
	p, placements, err := c.agent.Post(ctx, html)
	if err != nil {
		return Receipt{}, fmt.Errorf("posting: %w", err)
	}
	receipt := Receipt{ID: p.ID.String(), Author: p.Author().String()}
	for _, placed := range placements {
		receipt.Placements = append(receipt.Placements, Placement{timelineOf(placed.Link), len(placed.Servers), placed.Err})
	}
	return receipt, nil
}

// Read yields a timeline's posts back to since, newest first, and fetches only
// as far as the loop goes. Each 28 days cost at least one walk. A part that
// cannot be read yields an error, after which the loop may go on.
func (c *Client) Read(ctx context.Context, t Timeline, since time.Time) iter.Seq2[Post, error] {
	return func(yield func(Post, error) bool) {
		for entry, err := range c.agent.Read(ctx, t.kind, t.base, since) {
			var p Post
			if err != nil {
				err = fmt.Errorf("reading %v: %w", t, err)
			} else {
				p = Post{entry.ID.String(), entry.Author().String(), time.UnixMilli(int64(entry.Time)), entry.HTML, entry.ID, entry.Location, hex.EncodeToString(entry.Head())}
			}
			if !yield(p, err) {
				return
			}
		}
	}
}
