package rpc

import "fmt"

// Kind says what a request asks for. A response has its request's kind, or Error.
type Kind uint16

// The kinds, in protocol order.
const (
	Error Kind = iota
	Ping
	Bootstrap
	AnnounceV1
	GetPostBundle
	GetFeedback
	SubmitPostClaim
	SubmitPostCommit
	SubmitFeedback
	HealPostClaim
	HealPostCommit
	HealFeedback
	CachePostBundle
	CacheFeedback
	URLPreview
	Trending
	PeerStats
	AnnounceV2
	kindCount
)

// The protocol's limits.
const (
	MaxRequestPayload  = 4 << 20
	MaxResponsePayload = 16 << 20
)

const emptyObject = 64 // room for "{}" in any compression frame

var kinds = [kindCount]struct {
	name  string
	limit int
}{
	Error:            {"Error", 1 << 10},
	Ping:             {"Ping", emptyObject},
	Bootstrap:        {"Bootstrap", emptyObject},
	AnnounceV1:       {"AnnounceV1", 16 << 10},
	GetPostBundle:    {"GetPostBundle", 1 << 20},
	GetFeedback:      {"GetFeedback", 1 << 20},
	SubmitPostClaim:  {"SubmitPostClaim", 1 << 20},
	SubmitPostCommit: {"SubmitPostCommit", MaxRequestPayload},
	SubmitFeedback:   {"SubmitFeedback", 16 << 10},
	HealPostClaim:    {"HealPostClaim", 256 << 10},
	HealPostCommit:   {"HealPostCommit", MaxRequestPayload},
	HealFeedback:     {"HealFeedback", MaxRequestPayload},
	CachePostBundle:  {"CachePostBundle", MaxRequestPayload},
	CacheFeedback:    {"CacheFeedback", MaxRequestPayload},
	URLPreview:       {"URLPreview", 64 << 10},
	Trending:         {"Trending", 1 << 10},
	PeerStats:        {"PeerStats", emptyObject},
	AnnounceV2:       {"AnnounceV2", 256 << 10},
}

// Kinds returns every kind of request.
func Kinds() (all []Kind) {
	for k := Ping; k < kindCount; k++ {
		all = append(all, k)
	}
	return all
}

func (k Kind) String() string {
	if k >= kindCount {
		return fmt.Sprintf("kind %d", uint16(k))
	}
	return kinds[k].name
}

// RequestLimit is the largest payload that we take for a decoded kind, both as
// sent and as expanded.
func (k Kind) RequestLimit() int { return kinds[k].limit }

// IsUpload reports whether the kind carries content of any size. Stock clients
// do not split these, so an honest one can exceed the limit.
func (k Kind) IsUpload() bool { return k.RequestLimit() == MaxRequestPayload }
