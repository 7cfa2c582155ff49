package markup

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"iter"
	"slices"
	"strings"

	"golang.org/x/net/html"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Link is a timeline that a post belongs in.
type Link struct {
	Type    bucket.Type
	Base    wire.Hash
	Hashtag string // as written
	Parent  []byte // the head of the post replied to or continued
}

// Links returns each linked timeline once, by type and then in order of
// appearance. What a post quotes of another links nothing.
func Links(source string) (links []Link) {
	type timeline struct {
		bucket.Type
		wire.Hash
	}
	seen := map[timeline]bool{}
	quoted := 0
	for t := range tokens(source) {
		if link, ok := linkOf(t); ok && quoted == 0 && !seen[timeline{link.Type, link.Base}] {
			seen[timeline{link.Type, link.Base}] = true
			links = append(links, link)
		}
		quoted = max(0, quoted+quoting(t))
	}
	slices.SortStableFunc(links, func(a, b Link) int { return cmp.Compare(a.Type, b.Type) })
	return links
}

// Hashtags yields the tag of each hashtag element as written, repeats and quotations included.
func Hashtags(source string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for t := range tokens(source) {
			if t.Type == html.StartTagToken && t.Data == "hashtag" && !yield(Attribute(t, "hashtag")) {
				return
			}
		}
	}
}

func linkOf(t html.Token) (link Link, ok bool) {
	if t.Type != html.StartTagToken {
		return link, false
	}
	switch t.Data {
	case "hashtag":
		tag := Attribute(t, "hashtag")
		return Link{Type: bucket.Hashtag, Base: bucket.HashtagID(tag), Hashtag: tag}, tag != ""
	case "mention":
		link.Type = bucket.Mention
		err := link.Base.UnmarshalText([]byte(Attribute(t, "client_id")))
		return link, err == nil
	case "reply":
		link.Type = bucket.Reply
	case "sequel":
		link.Type = bucket.Sequel
	default:
		return link, false
	}
	if head, err := hex.DecodeString(Attribute(t, "post_header_hex")); err == nil {
		link.Parent = head
	}
	err := link.Base.UnmarshalText([]byte(Attribute(t, "post_id")))
	return link, err == nil
}

// quoting is 1 where a quotation opens, -1 where one closes, and otherwise 0.
func quoting(t html.Token) int {
	switch {
	case t.Type == html.TextToken || !slices.Contains([]string{"reply", "repost", "sequel"}, t.Data):
		return 0
	case t.Type == html.EndTagToken:
		return -1
	}
	return 1
}

// tokens yields text, start tags and end tags. Unlike building a tree, this
// takes linear time however a stranger nests them.
func tokens(source string) iter.Seq[html.Token] {
	return func(yield func(html.Token) bool) {
		for z := html.NewTokenizer(strings.NewReader(source)); z.Next() != html.ErrorToken; {
			t := z.Token()
			if t.Type == html.SelfClosingTagToken {
				t.Type = html.StartTagToken // HTML ignores the slash
			}
			if t.Type != html.CommentToken && t.Type != html.DoctypeToken && !yield(t) {
				return
			}
		}
	}
}

// Attribute returns the value of a tag's attribute, or nothing.
func Attribute(t html.Token, name string) string {
	for _, a := range t.Attr {
		if a.Key == name {
			return a.Val
		}
	}
	return ""
}

// IsProfile reports whether a post's body is the JSON in which stock clients
// keep a user's settings, rather than something to read.
func IsProfile(source string) bool {
	var profile struct {
		Meta *string `json:"meta"`
	}
	return strings.HasPrefix(source, "{") && json.Unmarshal([]byte(source), &profile) == nil && profile.Meta != nil
}
