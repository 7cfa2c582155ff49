package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/expiring"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/post/markup"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// maxEncoded leaves room in a commit for its token.
	maxEncoded = rpc.MaxPayload - 8<<10
	// writtenFor outlasts any cached copy that was made before a post.
	writtenFor = 10 * time.Minute
)

// Placement says how a post fared in one timeline.
type Placement struct {
	markup.Link
	Location bucket.Location
	Servers  []wire.Hash // those that signed a receipt
	Err      error       // set if there are none
}

// draft is a post on its way to one timeline.
type draft struct {
	*post.Post
	link     markup.Link
	hashtags []string
}

// Post writes HTML to the author's timeline, and then to each that it links.
// Only a failure of the first is an error.
func (a *Agent) Post(ctx context.Context, html string) (*post.Post, []Placement, error) {
	if strings.TrimSpace(html) == "" {
		return nil, nil, errors.New("the post is empty")
	}
	author, err := a.author()
	if err != nil {
		return nil, nil, err
	}
	links := append([]markup.Link{{Type: bucket.User, Base: author.ID}}, markup.Links(html)...)
	var bases []wire.Hash
	var hashtags []string
	for _, link := range links {
		if bases = append(bases, link.Base); link.Type == bucket.Hashtag {
			hashtags = append(hashtags, link.Hashtag)
		}
	}
	p, err := author.Write(html, bases, wire.MillisOf(time.Now()))
	if err != nil {
		return nil, nil, err
	}
	if size := len(p.Bytes()); size > maxEncoded {
		return nil, nil, fmt.Errorf("post takes %d bytes once encoded, and the limit is %d", size, maxEncoded)
	}
	for _, link := range links {
		if err := checkParent(link, author.ID); err != nil {
			return nil, nil, err
		}
	}

	// Servers take a claim for an older post as abuse.
	ctx, cancel := context.WithTimeout(ctx, a.rules.FutureLimit-time.Minute)
	defer cancel()
	var placements []Placement
	for _, link := range links {
		placed := a.place(ctx, draft{p, link, hashtags})
		if placed.Err != nil && link.Type == bucket.User {
			return nil, nil, placed.Err
		}
		placements = append(placements, placed)
	}
	return p, placements, nil
}

// checkParent checks what a reply or sequel quotes, as servers will.
func checkParent(link markup.Link, author wire.Hash) error {
	if link.Type != bucket.Reply && link.Type != bucket.Sequel {
		return nil
	}
	head, err := post.ParseHead(link.Parent)
	if err != nil || head.ID != link.Base {
		return fmt.Errorf("post_header_hex is not the header of post %v", link.Base)
	}
	if link.Type == bucket.Sequel {
		if parent, err := head.Open(author); err != nil || parent.Author() != author {
			return fmt.Errorf("only its author can continue post %v", link.Base)
		}
	}
	return nil
}

// place descends to the widest bucket that has room. It goes finer only past one
// that says it has overflowed, since no reader would look there otherwise.
func (a *Agent) place(ctx context.Context, d draft) Placement {
	for _, span := range d.link.Type.Spans() {
		placed := Placement{Link: d.link, Location: bucket.At(d.link.Type, d.link.Base, span, d.Time)}
		c, err := a.open(ctx, placed.Location, straight)
		if placed.Err = err; err != nil {
			return placed
		}
		if c.overflowed {
			continue
		}
		if placed.Servers, placed.Err = a.submit(ctx, d, placed.Location); placed.Err == nil {
			recent, _ := a.written.GetIfPresent(placed.Location.ID)
			a.written.Set(placed.Location.ID, append(slices.Clone(recent), d.Post))
			return placed
		}
		if c, err = a.open(ctx, placed.Location, pastCaches); err != nil || !c.overflowed {
			return placed
		}
	}
	return Placement{Link: d.link, Err: errors.New("the timeline is full for this minute")}
}

func newWritten() *otter.Cache[wire.Hash, []*post.Post] {
	return expiring.With(otter.Options[wire.Hash, []*post.Post]{
		MaximumWeight:    readCacheBytes,
		ExpiryCalculator: otter.ExpiryWriting[wire.Hash, []*post.Post](writtenFor),
		Weigher: func(_ wire.Hash, posts []*post.Post) (bytes uint32) {
			for _, p := range posts {
				bytes += uint32(len(p.Bytes()))
			}
			return entryWeight + bytes
		},
	})
}

// submit claims and commits at the responsible servers.
func (a *Agent) submit(ctx context.Context, d draft, l bucket.Location) (servers []wire.Hash, err error) {
	var refusal error
	unfit := d.unfitForStock(l)
	err = a.walk(ctx, l.ID, noRadius, func(ctx context.Context, p *Peer) (bool, error) {
		if unfit != nil && !a.lenient(ctx, p) {
			refusal = unfit
			return false, errSkipped
		}
		grant, err := a.claim(ctx, d, l, p)
		if err == nil && grant != nil {
			if err = a.commit(ctx, d, grant, p); err == nil {
				servers = append(servers, p.Record.ID)
			}
		}
		refusal = cmp.Or(err, refusal)
		return len(servers) == bucket.Copies, err
	})
	if len(servers) > 0 {
		return servers, nil
	}
	return nil, cmp.Or(err, refusal, errors.New("no responsible server has room for the post"))
}

// unfitForStock says why a claim must not go to a stock 1.0.8 server.
func (d draft) unfitForStock(l bucket.Location) error {
	if l.Span == bucket.Minute {
		return errors.New("the timeline is full down to the minute, and its servers take no post at that level")
	}
	if l.Type == bucket.Reply {
		if head, err := post.ParseHead(d.link.Parent); err == nil {
			if _, err := head.Open(d.Author()); err != nil {
				return errors.New("its servers take replies only from users whom the post mentions")
			}
		}
	}
	return nil
}

// lenient reports whether the server itself has shown that it is not stock.
func (a *Agent) lenient(ctx context.Context, p *Peer) bool {
	if _, known := a.pacer.Lenient(p.Address); !known {
		if _, _, err := a.caller.Ping(ctx, p.Target()); err != nil {
			return false
		}
	}
	lenient, _ := a.pacer.Lenient(p.Address)
	return lenient
}

func (a *Agent) claim(ctx context.Context, d draft, l bucket.Location, p *Peer) (*message.ClaimToken, error) {
	claim := message.Claim{Location: l, Parent: d.link.Parent, Hashtags: d.hashtags, Head: d.Head()}
	request := rpc.Request{Kind: rpc.SubmitPostClaim, Payload: claim.Bytes(), Bits: d.ClaimBits(a.rules, l.Span)}
	answer, err := ask(ctx, a, p, request, wire.ParseJSON[message.ClaimAnswer])
	if err != nil {
		return nil, err
	}
	a.roster.Offer(answer.Nearer...)
	if answer.Token == nil {
		return nil, nil
	}
	if answer.Token.Location != l || answer.Token.Post != d.ID {
		return nil, errors.New("token is for another post")
	}
	return answer.Token, message.VerifyToken(answer.Token, p.Record.ID, a.rules, time.Now())
}

func (a *Agent) commit(ctx context.Context, d draft, grant *message.ClaimToken, p *Peer) error {
	commit := message.Commit{Location: grant.Location, Token: *grant, Post: d.Bytes()}
	answer, err := ask(ctx, a, p, rpc.Request{Kind: rpc.SubmitPostCommit, Payload: commit.Bytes()}, wire.ParseJSON[message.CommitAnswer])
	if err != nil {
		return err
	}
	if answer.Token.Location != grant.Location || answer.Token.Post != d.ID {
		return errors.New("receipt is for another post")
	}
	return message.VerifyToken(&answer.Token, p.Record.ID, a.rules, time.Now())
}
