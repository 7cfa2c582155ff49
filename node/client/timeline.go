package client

import (
	"fmt"
	"strings"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/post/markup"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Timeline names a stream of posts. Make one with ParseTimeline.
type Timeline struct {
	kind    bucket.Type
	base    wire.Hash
	hashtag string
}

var prefixes = [...]string{bucket.User: "", bucket.Hashtag: "#", bucket.Mention: "@", bucket.Reply: "replies:", bucket.Sequel: "sequels:"}

// ParseTimeline reads one of these, where an id is 64 hex digits:
//
//	USER_ID          a user's posts
//	#tag             posts with that hashtag, in any case
//	@USER_ID         posts that mention the user
//	replies:POST_ID  replies to the post
//	sequels:POST_ID  its author's continuations
func ParseTimeline(name string) (Timeline, error) {
	var t Timeline
	rest := strings.TrimSpace(name)
	for kind := bucket.Hashtag; kind <= bucket.Sequel && t.kind == bucket.User; kind++ {
		if after, ok := strings.CutPrefix(rest, prefixes[kind]); ok {
			t.kind, rest = kind, after
		}
	}
	if t.kind == bucket.Hashtag && rest != "" {
		return timelineOf(markup.Link{Type: t.kind, Base: bucket.HashtagID("#" + rest), Hashtag: rest}), nil
	}
	if err := t.base.UnmarshalText([]byte(rest)); err != nil {
		return Timeline{}, fmt.Errorf("%.80q is not a timeline: want #tag, USER_ID, @USER_ID, replies:POST_ID or sequels:POST_ID, where an id is 64 hex digits", name)
	}
	return t, nil
}

func timelineOf(link markup.Link) Timeline {
	return Timeline{kind: link.Type, base: link.Base, hashtag: bucket.Lower(link.Hashtag)}
}

// String returns a form that ParseTimeline reads.
func (t Timeline) String() string {
	if t.kind == bucket.Hashtag {
		return "#" + t.hashtag
	}
	return prefixes[t.kind] + t.base.String()
}
