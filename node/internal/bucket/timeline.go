package bucket

import (
	"fmt"
	"strings"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Timeline names a stream of posts.
type Timeline struct {
	Type    Type
	Base    wire.Hash
	Hashtag string // in lower case; empty if only Base is known
}

var prefixes = [...]string{User: "", Hashtag: "#", Mention: "@", Reply: "replies:", Sequel: "sequels:"}

// ParseTimeline reads what String writes.
func ParseTimeline(name string) (Timeline, error) {
	var t Timeline
	rest := strings.TrimSpace(name)
	for kind := Hashtag; kind <= Sequel && t.Type == User; kind++ {
		if after, ok := strings.CutPrefix(rest, prefixes[kind]); ok {
			t.Type, rest = kind, after
		}
	}
	if t.Type == Hashtag && rest != "" {
		return Timeline{Hashtag, HashtagID("#" + rest), Lower(rest)}, nil
	}
	if err := t.Base.UnmarshalText([]byte(rest)); err != nil {
		return Timeline{}, fmt.Errorf("%.80q is not a timeline: want #tag, USER_ID, @USER_ID, replies:POST_ID or sequels:POST_ID, where an id is 64 hex digits", name)
	}
	return t, nil
}

func (t Timeline) String() string {
	if t.Type == Hashtag {
		return "#" + t.Hashtag
	}
	return prefixes[t.Type] + t.Base.String()
}
