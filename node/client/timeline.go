package client

import (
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

// ParseTimeline reads one of these, where an id is 64 hex digits:
//
//	USER_ID          a user's posts
//	#tag             posts with that hashtag, in any case
//	@USER_ID         posts that mention the user
//	replies:POST_ID  replies to the post
//	sequels:POST_ID  its author's continuations
func ParseTimeline(name string) (Timeline, error) {
	t, err := bucket.ParseTimeline(name)
	return Timeline{t.Type, t.Base, t.Hashtag}, err
}

func timelineOf(link markup.Link) Timeline {
	return Timeline{kind: link.Type, base: link.Base, hashtag: bucket.Lower(link.Hashtag)}
}

// String returns a form that ParseTimeline reads.
func (t Timeline) String() string {
	return bucket.Timeline{Type: t.kind, Base: t.base, Hashtag: t.hashtag}.String()
}
